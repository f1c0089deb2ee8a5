"""ResNet-18 (He et al., 2015), in timm's form."""

from graph_examples.zoo import Network
from graph_examples.zoo.families.resnet import ResNet

NETWORK = Network(
    name="resnet18",
    timm=ResNet((2, 2, 2, 2), bottleneck=False).published("timm/resnet18.a1_in1k"),
)

if __name__ == "__main__":
    from graph_examples.cli import run_network

    run_network(NETWORK)
