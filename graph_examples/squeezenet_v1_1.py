"""SqueezeNet 1.1, which has a smaller first layer and pools earlier."""

from graph_examples.zoo import Network
from graph_examples.zoo.families.squeezenet import squeezenet

NETWORK = Network(
    name="squeezenet_v1_1",
    acl=squeezenet(
        "cnn_data/squeezenet_v1_1_model", size=227, filters=64, kernel=3, pool_after={1, 3, 5}
    ),
)

if __name__ == "__main__":
    from graph_examples.cli import run_network

    run_network(NETWORK)
