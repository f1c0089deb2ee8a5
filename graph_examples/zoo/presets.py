"""What the commands need to know of particular networks, so that they name none themselves."""

# What a benchmark times when it is given no model.
DEFAULT_SWEEP = ("resnext50", "resnet50", "mobilenet_v2", "squeezenet_v1_1")
# The line that one of Compute Library's examples prints after the common ones.
MODEL_LINES = {"shufflenet": "Model: Shufflenet_1_g4"}
