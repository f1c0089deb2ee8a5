"""The flags that choose a model, its weights and its type."""

import re
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence

from graph_examples import api
from graph_examples.cli.flags import choice, number, numbers, whole_number
from graph_examples.graph import Array, Shape
from graph_examples.support.limits import MAX_BATCH
from graph_examples.support.notices import warn
from graph_examples.zoo import Network
from graph_examples.zoo.model import Model, Preprocessing
from graph_examples.zoo.network import MAX_DETECTIONS

_MAX_SIDE = 16384
_EXTRAS = {
    "model_id": (0, 10**9, "mobilenet: 0 is 1.0/224, and any other 0.75/160"),
    "image_width": (1, _MAX_SIDE, "the input's width, for networks that take any size"),
    "image_height": (1, _MAX_SIDE, "the input's height, for networks that take any size"),
    "topk": (1, MAX_DETECTIONS, "ssd_mobilenet: boxes kept for each image (100)"),
}


def add_model_arguments(
    parser: ArgumentParser, network: Network | None = None, *, several: bool = False
) -> None:
    """Add MODEL and its flags. For a `network`, add only the flags, and show those it takes."""
    if network:
        parser.set_defaults(model=network)
    else:
        parser.add_argument(
            "model",
            metavar="MODEL",
            nargs="*" if several else None,
            help="a network's name, an .onnx or .tflite file, or an nnpackage",
        )
    add = parser.add_argument_group("model").add_argument
    add(
        "--weights",
        default="auto",
        type=lambda text: (
            text.lower() if text.lower() in ("auto", "pretrained", "random") else text
        ),
        help="auto, pretrained, random, a hub id, a folder or a .safetensors file",
    )
    add("--data", metavar="DIR", help="Compute Library's weights: the folder that holds cnn_data")
    add(
        "--weights-layout",
        metavar="ORDER",
        type=choice(("NCHW", "NHWC")),
        help="the order that the dense weights of --data were trained on: NCHW (default) or NHWC",
    )
    add("--type", type=choice(api.DATA_TYPES), help=", ".join(api.DATA_TYPES))
    add(
        "--keep-float",
        metavar="NAMES",
        type=lambda text: text.split(","),
        action="extend",
        help="layers or operator kinds that stay F32, with commas between; * matches any text",
    )
    add(
        "--io-type",
        metavar="TYPE",
        type=choice(api.IO_TYPES),
        help=f"of an 8-bit model's inputs and outputs: {', '.join(api.IO_TYPES)}",
    )
    add("--calibration", metavar="DIR", help="pictures or .npy inputs, for the 8-bit types")
    add("--batches", metavar="N", type=whole_number(1, MAX_BATCH), help="batch size (1; lenet 4)")
    for name, (low, high, text) in _EXTRAS.items():
        shown = text if not network or name in network.extra_flags else SUPPRESS
        add(f"--{name.replace('_', '-')}", metavar="N", type=whole_number(low, high), help=shown)
    if not network:
        _add_file_arguments(parser)


def _add_file_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("model files").add_argument
    add(
        "--input-shape",
        metavar="[NAME:]1,3,224,224",
        type=_input_shape,
        action="append",
        help="fix an input's dynamic axes; repeat for several inputs",
    )
    add("--mean", metavar="R,G,B", type=numbers, help="taken from pixels of 0..255, in input order")
    add("--deviation", metavar="R,G,B", type=numbers, help="divides them after that")
    add(
        "--channel-order", metavar="ORDER", type=choice(("RGB", "BGR")), help="RGB (default) or BGR"
    )
    add("--crop", metavar="FRACTION", type=number(0.1, 1), help="keep the centre, not stretch")
    add(
        "--interpolation",
        metavar="METHOD",
        type=choice(("nearest", "bilinear", "bicubic")),
        help="nearest, bilinear (default) or bicubic",
    )


def load_model(args: Namespace) -> Model:
    """Load the model in the type that was asked for."""
    model = read_model(args)
    return api.convert(model, args.type, read_samples(args, model))


def read_model(args: Namespace) -> Model:
    """Read the model as it is stored. This calibrates and compiles nothing."""
    # In a sweep over several types, the ends of the 8-bit cells are the ones that are meant.
    is_float_cell = "types" in args and args.type in ("F32", "F16")
    return api.read(
        args.model,
        weights=args.weights,
        data=args.data,
        batches=args.batches,
        data_type=args.type,
        input_shapes=dict(getattr(args, "input_shape", None) or ()) or None,
        preprocessing=_preprocessing(args) if "mean" in args else None,
        keep_float=args.keep_float or (),
        io_type=None if is_float_cell else args.io_type,
        weights_layout=args.weights_layout,
        **{name: getattr(args, name) for name in _EXTRAS},
    )


def read_samples(
    args: Namespace, model: Model, run_input: str | Sequence[Array] | None = None
) -> api.Samples:
    samples = api.calibration_samples(model, args.type, args.calibration, run_input)
    if args.calibration and not samples:
        warn("--calibration is ignored: it serves an 8-bit --type with float weights.")
    return samples


def _preprocessing(args: Namespace) -> Preprocessing | None:
    given = {
        "mean": args.mean,
        "deviation": args.deviation,
        "bgr": args.channel_order and args.channel_order == "BGR",
        "crop": args.crop,
        "interpolation": args.interpolation,
    }
    chosen = {name: value for name, value in given.items() if value is not None}
    if args.mean and args.deviation and 0 < max(args.mean) < 1 and max(args.deviation) < 1:
        warn("--mean and --deviation apply to pixels of 0..255. Multiply those for 0..1 by 255.")
    return Preprocessing(**chosen) if chosen else None


def _input_shape(text: str) -> tuple[str | None, Shape]:
    match = re.fullmatch(r"(?:(.+)[:=])?[\[(]?([0-9]{1,10}(?:\s*[,xX]\s*[0-9]{1,10})*)[\])]?", text)
    if not match:
        raise ArgumentTypeError(f"'{text}' is no shape such as 1,3,224,224 or NAME:1,3,224,224")
    return match[1], tuple(int(size) for size in re.split(r"[,xX]", match[2]))
