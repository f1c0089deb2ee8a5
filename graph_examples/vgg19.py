"""VGG-19 (Simonyan and Zisserman, 2014)."""

from graph_examples.zoo.families.vgg import vgg

NETWORK = vgg("vgg19", depths=(2, 2, 4, 4, 4))

if __name__ == "__main__":
    from graph_examples.cli import run_network

    run_network(NETWORK)
