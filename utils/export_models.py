"""Export today's architectures to ONNX with seeded weights, as models to test and time.

It needs an environment of its own, since the product does not depend on PyTorch:

    pip install torch torchvision timm ultralytics onnx onnxscript onnxruntime
    python utils/export_models.py FOLDER [NAME ...]

Only --text downloads anything, and it needs transformers too. Fresh networks have norms of scale 0
or 1 and layer scales of 1e-6, which silence whole branches and would hide a wrong layer. So the
scales are randomised, and the batch norms calibrated.
"""

import argparse
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

OPSET = 17
DYNAMO_OPSET = 20


def from_timm(name: str, **options: Any) -> Any:
    """A timm classifier."""
    import timm

    return timm.create_model(name, pretrained=False, **options)


def from_ultralytics(name: str) -> Any:
    """A YOLO detector, built from its .yaml, whose output is the decoded boxes and scores."""
    os.environ |= {
        "YOLO_OFFLINE": "true",
        "YOLO_AUTOINSTALL": "false",
        "YOLO_CONFIG_DIR": tempfile.gettempdir(),
    }
    from ultralytics.nn.tasks import DetectionModel

    model = DetectionModel(f"{name}.yaml", verbose=False)
    model.model[-1].export, model.model[-1].format = True, "onnx"
    for module in model.modules():
        if hasattr(module, "forward_split"):  # As ultralytics' own exporter does.
            module.forward = module.forward_split
    for branch in model.model[-1].cv3:  # Else every score is near 0.
        branch[-1].bias.data.fill_(-2)
    return model


def from_torchvision(name: str) -> Any:
    """A torchvision segmenter, whose output is the scores of each pixel."""
    import torchvision

    model = torchvision.models.get_model(name, weights=None, weights_backbone=None)
    model.register_forward_hook(lambda _module, _inputs, outputs: outputs["out"])
    return model


@dataclass(frozen=True)
class Recipe:
    """How to build a network, the side of its square input, and the other forms to write."""

    build: Callable[[str], Any]
    side: int
    forms: tuple[str, ...] = ()


NARROW = ("fp16", "qdq", "qoperator")
RECIPES = {
    "yolov8n": Recipe(from_ultralytics, 320, NARROW),
    "deit_tiny_patch16_224": Recipe(from_timm, 224, ("dynamo",)),
    "convnext_atto": Recipe(from_timm, 224, ("dynamo",)),
    "yolo11n": Recipe(from_ultralytics, 320, NARROW),
    "deeplabv3_mobilenet_v3_large": Recipe(from_torchvision, 256),
    "mobilevit_xxs": Recipe(from_timm, 256),
    "efficientnet_lite0": Recipe(from_timm, 224),
    "levit_128s": Recipe(from_timm, 224),
    "swin_tiny_patch4_window7_224": Recipe(
        partial(from_timm, embed_dim=48, depths=(2, 2, 2, 2)), 224
    ),
    "edgenext_xx_small": Recipe(from_timm, 256),
    "convnextv2_atto": Recipe(from_timm, 224),
    "efficientvit_b0": Recipe(from_timm, 224),
}


def pictures(count: int, side: int) -> Any:
    """Seeded inputs in 0..1, with both coarse and fine detail."""
    coarse = torch.nn.functional.interpolate(torch.rand(count, 3, 8, 8), size=side, mode="bilinear")
    return (coarse + torch.rand(count, 3, side, side)) / 2


def enliven(model: Any, side: int) -> None:
    """Randomise the scales and shifts, and set each batch norm's statistics to what it sees."""
    for name, parameter in model.named_parameters():
        if name.endswith(("gamma", "scale", "grn.weight")):
            parameter.uniform_(0.2, 0.6)
        elif name.endswith("bias") and not parameter.any():
            parameter.normal_(0, 0.05)
        elif name.endswith(("attention_biases", "cls_token")):
            parameter.normal_(0, 0.5)
    model.eval()
    for module in model.modules():
        if "Norm" in type(module).__name__ and getattr(module, "weight", None) is not None:
            module.weight.uniform_(0.5, 1.5)
        if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            module.momentum = 1.0
            module.train()
    model(pictures(4, side))
    model.eval()


class Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    """A few seeded inputs, for ONNX Runtime's quantiser."""

    def __init__(self, side: int) -> None:
        self._inputs = iter(np.split(pictures(2, side).numpy(), 2))

    def get_next(self) -> dict[str, Any] | None:
        """The next input, or None at the end."""
        return next(({"input": picture} for picture in self._inputs), None)


def export(name: str, folder: Path) -> None:
    """Write NAME.onnx, an input for it, and NAME.FORM.onnx for each of the recipe's forms."""
    recipe = RECIPES[name]
    torch.manual_seed(0)
    model = recipe.build(name)
    enliven(model, recipe.side)
    example = pictures(1, recipe.side)
    np.save(folder / f"{name}.input.npy", example.numpy())
    plain = folder / f"{name}.onnx"
    write = partial(
        torch.onnx.export, model, (example,), input_names=["input"], output_names=["output"]
    )
    write(plain, dynamo=False, opset_version=OPSET)
    for form in recipe.forms:
        path = folder / f"{name}.{form}.onnx"
        if form == "dynamo":
            write(path, dynamo=True, opset_version=DYNAMO_OPSET, external_data=False, verbose=False)
        elif form == "fp16":
            onnx.save(convert_float_to_float16(onnx.load(plain), keep_io_types=True), path)
        else:
            is_qdq = form == "qdq"
            quantization.quant_pre_process(plain, path, skip_symbolic_shape=True)
            quantization.quantize_static(
                path,
                path,
                Calibration(recipe.side),
                quant_format=quantization.QuantFormat.QDQ
                if is_qdq
                else quantization.QuantFormat.QOperator,
                activation_type=quantization.QuantType.QInt8
                if is_qdq
                else quantization.QuantType.QUInt8,
                per_channel=True,
            )


def export_text_classifier(name: str, folder: Path) -> None:
    """Write a pretrained model of the hub as NAME.onnx, and its tokenizer as NAME.json."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name).eval()
    example = tokenizer(["A sentence.", "One that is longer."], padding=True, return_tensors="pt")
    inputs, stem = ["input_ids", "attention_mask"], name.rpartition("/")[2]
    torch.onnx.export(
        model,
        tuple(example[key] for key in inputs),
        folder / f"{stem}.onnx",
        input_names=inputs,
        output_names=["logits"],
        dynamic_axes={key: {0: "batch", 1: "tokens"} for key in inputs},
        dynamo=False,
        opset_version=OPSET,
    )
    tokenizer.backend_tokenizer.save(str(folder / f"{stem}.json"))


def main() -> None:
    """Export the named networks, or all."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(RECIPES))
    parser.add_argument("--text", metavar="HUB_NAME", help="a pretrained text classifier instead")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(RECIPES):
        parser.error(f"no recipe for {', '.join(sorted(unknown))}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    with torch.no_grad():
        if arguments.text:
            export_text_classifier(arguments.text, arguments.folder)
            return
        for name in arguments.names or RECIPES:
            export(name, arguments.folder)
            print(name, flush=True)


if __name__ == "__main__":
    main()
