"""What the MobileNets and their detector share."""

from dataclasses import replace

from graph_examples.support.errors import InputError
from graph_examples.zoo.blocks import TORCH, Unit
from graph_examples.zoo.network import Request

# The filters and stride of each depthwise-separable block of version 1.
V1_BLOCKS = (
    (64, 1),
    (128, 2),
    (128, 1),
    (256, 2),
    (256, 1),
    (512, 2),
    *[(512, 1)] * 5,
    (1024, 2),
    (1024, 1),
)
SLIM_RELU6 = Unit(conv="{}/Conv2D", activation="{}/Relu6", epsilon=1e-3, function="clamp", a=6)
SLIM_STEM = replace(SLIM_RELU6, conv="{}")
TORCH_RELU6 = replace(TORCH, function="clamp", a=6)


def refuse_8bit_files(request: Request, float_folder: str, original: str) -> None:
    """Refuse a --data folder that, for an 8-bit type, holds no float weights to calibrate."""
    if (
        request.data
        and request.data_type.startswith("QASYMM8")
        and not request.has_folder(float_folder)
    ):
        raise InputError(
            f"{request.data} has no {float_folder} to calibrate, and Compute Library's 8-bit files "
            "for this network cannot be used, because they do not hold their scales. "
            f"Give the run command the TFLite original, {original}, instead."
        )
