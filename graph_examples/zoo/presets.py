"""What the commands need to know of particular networks, so that they name none themselves."""

# What a benchmark times when it is given no model.
DEFAULT_SWEEP = ("resnext50", "resnet50", "mobilenet_v2", "squeezenet_v1_1")
# The width and height that --all gives a network whose own would keep a board busy for hours.
WHOLE_ZOO_SIZES = {"edsr": (36, 64)}
# The line that one of Compute Library's examples prints after the common ones.
MODEL_LINES = {"shufflenet": "Model: Shufflenet_1_g4"}
