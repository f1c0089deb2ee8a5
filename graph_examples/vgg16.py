"""VGG-16 (Simonyan and Zisserman, 2014)."""

from graph_examples.zoo.families.vgg import vgg

NETWORK = vgg("vgg16", depths=(2, 2, 3, 3, 3))

if __name__ == "__main__":
    from graph_examples.cli import run_network

    run_network(NETWORK)
