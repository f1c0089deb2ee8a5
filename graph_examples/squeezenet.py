"""SqueezeNet 1.0 (Iandola et al., 2016)."""

from graph_examples.zoo import Network
from graph_examples.zoo.families.squeezenet import squeezenet

NETWORK = Network(
    name="squeezenet",
    acl=squeezenet(
        "cnn_data/squeezenet_v1.0_model", size=224, filters=96, kernel=7, pool_after={1, 4, 8}
    ),
)

if __name__ == "__main__":
    from graph_examples.cli import run_network

    run_network(NETWORK)
