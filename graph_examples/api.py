"""The public Python API: load a model, prepare it for a target, run it, export it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast, get_args

import numpy as np

from accessors import Accessor
from accessors.base import FilePath
from accessors.pictures import read_picture
from graph_examples import zoo
from graph_examples.backends.base import ConvolutionMethod, Options, TunerMode
from graph_examples.graph import Array, Graph, Layout, Shape
from graph_examples.graph.stream import Stream
from graph_examples.graph.tensor import TO_NCHW
from graph_examples.runtime import Session
from graph_examples.support.errors import InputError
from graph_examples.support.samples import resolve
from graph_examples.zoo.feeding import (
    as_nchw,
    blank_input,
    picture_input,
    random_inputs,
    with_graph,
)
from graph_examples.zoo.model import DataType, IoType, Model, Precision, Preprocessing
from graph_examples.zoo.sources import as_input_errors

Choice = TypeVar("Choice", bound=str)
Samples = Sequence[Sequence[Array]]
InputShapes = Mapping[str | None, Shape]  # The key None means the only input.
Source = FilePath | zoo.Network | Stream
DATA_TYPES: tuple[DataType, ...] = get_args(DataType)
IO_TYPES: tuple[IoType, ...] = get_args(IoType)
_IO_DTYPES = {"F32": "float32", "QASYMM8": "uint8", "QASYMM8_SIGNED": "int8"}


def load(
    source: Source,
    *,
    weights: FilePath = "auto",
    data: FilePath | None = None,
    batches: int | None = None,
    data_type: str | None = None,
    calibration: FilePath | Samples | None = None,
    input_shapes: InputShapes | None = None,
    preprocessing: Preprocessing | None = None,
    model_id: int | None = None,
    image_width: int | None = None,
    image_height: int | None = None,
    topk: int | None = None,
    keep_float: str | Sequence[str] = (),
    io_type: str | None = None,
    weights_layout: str | None = None,
) -> Model:
    """Load a network of the zoo by name, a model file or a stream, in `data_type` or its own.

    `calibration`, for the 8-bit types, is a folder, or a list of one list of inputs for each run.
    `keep_float` names layers or operator kinds that stay F32, and `io_type` is the type of the
    inputs and outputs.
    """
    wanted = None if data_type is None else _choose("data type", data_type, DATA_TYPES)
    with as_input_errors():
        model = read(
            source,
            weights=weights,
            data=data,
            batches=batches,
            data_type=wanted,
            input_shapes=input_shapes,
            preprocessing=preprocessing,
            model_id=model_id,
            image_width=image_width,
            image_height=image_height,
            topk=topk,
            keep_float=keep_float,
            io_type=io_type,
            weights_layout=weights_layout,
        )
        return convert(model, wanted, calibration_samples(model, wanted, calibration))


def prepare(
    model: Model | Stream | Graph,
    target: str = "neon",
    *,
    threads: int = 0,
    fallback: bool = True,
    op_targets: Mapping[str, str] | None = None,
    fast_math: bool = False,
    convolution_method: str = "auto",
    isa: str | None = None,
    device: str | None = None,
    cl_tiles: str | None = None,
    cl_cache: bool = True,
    tuner: bool = False,
    tuner_mode: str = "normal",
    tuner_file: FilePath | None = None,
) -> Session:
    """Compile for a target. `session.run(*inputs)` then returns a list of outputs."""
    options = Options(
        threads=threads,
        fast_math=fast_math,
        convolution_method=_choose(
            "convolution method", convolution_method, get_args(ConvolutionMethod)
        ),
        isa=isa and isa.lower(),
        device=device,
        cl_tiles=cl_tiles and cl_tiles.lower(),
        cl_cache=cl_cache,
        tuner=tuner,
        tuner_mode=_choose("tuner mode", tuner_mode, get_args(TunerMode)),
        tuner_file=Path(tuner_file) if tuner_file else None,
    )
    pinned = {name: where.lower() for name, where in (op_targets or {}).items()}
    with as_input_errors():
        graph = model if isinstance(model, Graph) else _graph(model)
        return Session(graph, target.lower(), options, fallback=fallback, op_targets=pinned)


def preprocess(model: Model, *pictures: FilePath) -> Array:
    """Make the model's input from these picture files, one a row."""
    with as_input_errors():
        return picture_input(model, [read_picture(resolve(os.fspath(path))) for path in pictures])


def run(
    model: Model | Stream,
    target: str = "neon",
    *,
    inputs: Sequence[Accessor | None] | None = None,
    outputs: Sequence[Accessor | None] | None = None,
    **options: Any,
) -> list[Array]:
    """Fill the inputs, run and consume the outputs until an accessor returns False.

    A stream brings its own accessors. `options` are `prepare`'s. Returns the last outputs.
    """
    graph, stream = _graph(model), model if isinstance(model, Stream) else None
    fillers = inputs or (stream.input_accessors if stream else [])
    readers = outputs or (stream.output_accessors if stream else [None] * len(graph.outputs))
    if len(fillers) != len(graph.inputs) or None in fillers or len(readers) != len(graph.outputs):
        raise InputError(
            f"{model.name} has {len(graph.inputs)} input(s) and {len(graph.outputs)} output(s). "
            "Give an accessor for each input, and an accessor or None for each output."
        )
    arrays = [blank_input(tensor) for tensor in graph.inputs]
    results: list[Array] = []
    with prepare(model, target, **options) as session, as_input_errors():
        while _access(fillers, [as_nchw(graph, array) for array in arrays]):
            results = session.run(*arrays)
            views = [
                result.transpose(TO_NCHW) if tensor.layout == "NHWC" else result
                for tensor, result in zip(graph.outputs, results, strict=True)
            ]
            if not _access(readers, views) or not fillers:
                break
    return results


def export(model: Model | Stream, path: FilePath) -> None:
    """Write .onnx, .tflite, .tosa or .nnpkg. A package also gets golden tensors, from `ref`."""
    from graph_examples import formats

    def test_case(packaged: Graph) -> formats.Goldens:
        source = model if isinstance(model, Model) else read(model)
        inputs = random_inputs(replace(source, graph=packaged))
        with prepare(packaged, "ref") as session:
            return formats.Goldens(inputs, session.run(*inputs))

    with as_input_errors():
        formats.write_model(_graph(model), path, test_case)


def read(
    source: Source,
    *,
    weights: FilePath = "auto",
    data: FilePath | None = None,
    batches: int | None = None,
    data_type: DataType | None = None,
    input_shapes: InputShapes | None = None,
    preprocessing: Preprocessing | None = None,
    keep_float: str | Sequence[str] = (),
    io_type: str | None = None,
    weights_layout: str | None = None,
    **extras: int | None,
) -> Model:
    """Read the model as it is stored, before any calibration: the first half of `load`.

    It carries `keep_float` and `io_type` for `convert`.
    """
    given: dict[str, Any] = {name: value for name, value in extras.items() if value is not None}
    if weights_layout:
        given["weights_layout"] = _choose("weights layout", weights_layout, get_args(Layout))
    names = keep_float.split(",") if isinstance(keep_float, str) else keep_float
    precision = Precision(
        tuple(name.strip() for name in names),
        _choose("input and output type", io_type, IO_TYPES) if io_type else None,
    )
    network = _network(source)
    if network is None:
        _refuse(
            "a model file, which holds its own weights and shapes",
            weights=weights not in ("auto", "random"),
            data=data,
            batches=batches not in (None, 1),
            **dict.fromkeys(given, True),
        )
        model = _import(cast(FilePath | Stream, source), input_shapes, preprocessing)
        return _with_precision(model, precision)
    _refuse(network.name, input_shape=input_shapes)
    if preprocessing:
        raise InputError(
            f"{network.name} has its own preprocessing. Leave out --mean, --deviation, "
            "--channel-order, --crop and --interpolation, which are for model files."
        )
    request = zoo.Request(
        weights=os.fspath(weights),
        data=os.fspath(data) if data else None,
        batches=batches,
        data_type=data_type or network.default_type,
        **given,
    )
    return _with_precision(network.load(request), precision)


def calibration_samples(
    model: Model,
    data_type: DataType | None,
    calibration: FilePath | Samples | None,
    run_input: FilePath | Sequence[Array] | None = None,
) -> Samples:
    """Gather what `convert` calibrates on: nothing, unless a float model is to become 8-bit."""
    if not (data_type or "").startswith("Q") or model.data_type.startswith("Q"):
        return []
    from graph_examples.quantize.samples import default_samples, folder_samples

    if isinstance(calibration, str | os.PathLike):
        return folder_samples(model, calibration)
    if calibration is None:
        return default_samples(model, run_input)
    if not len(calibration) or not all(isinstance(run, list | tuple) for run in calibration):
        raise InputError(
            "Give calibration a folder, or a list of inputs for each run: [[first], [second]]."
        )
    return calibration


def convert(model: Model, data_type: DataType | None, samples: Samples) -> Model:
    """Give a model from `read` its type: the second half of `load`."""
    keep_float, io_type = model.precision.keep_float, model.precision.io_type
    if io_type not in (None, "F32") and not (data_type or model.data_type).startswith("Q"):
        raise InputError(
            f"--io-type={io_type} is for an 8-bit model. Give an 8-bit --type, or leave it out."
        )
    if data_type is None or data_type == model.data_type:
        return model
    if model.data_type != "F32":
        raise InputError(
            f"{model.name} is stored as {model.data_type}, and cannot become {data_type}. "
            "Leave out --type, or start from the float model."
        )
    from graph_examples.quantize import to_half, to_int8

    if data_type == "F16":
        graph = to_half(model.graph, keep_float=keep_float)
    else:
        signed = data_type == "QASYMM8_SIGNED"
        ends = _IO_DTYPES[io_type] if io_type else None
        graph = to_int8(model.graph, samples, signed=signed, keep_float=keep_float, ends=ends)
    return _with_io_type(replace(with_graph(model, graph), data_type=data_type))


def _with_precision(model: Model, precision: Precision) -> Model:
    """Check the names now, before calibration. A model that is stored narrow gets its ends."""
    model = replace(model, precision=precision)
    if precision.keep_float:
        if model.data_type != "F32":
            raise InputError(
                f"{model.name} is stored as {model.data_type}, so no layer can stay in float. "
                "Leave out --keep-float, or start from the float model."
            )
        from graph_examples.quantize.lowering import lower
        from graph_examples.quantize.precision import named_nodes

        named_nodes(model.graph, lower(model.graph), precision.keep_float)
    fits = model.data_type.startswith("Q") or precision.io_type == "F32"
    return _with_io_type(model) if fits else model


def _with_io_type(model: Model) -> Model:
    if model.precision.io_type is None:
        return model
    from graph_examples.quantize.ends import with_ends

    return with_graph(model, with_ends(model.graph, np.dtype(_IO_DTYPES[model.precision.io_type])))


def _graph(model: Model | Stream) -> Graph:
    if not isinstance(model, Model | Stream):
        raise InputError(f"{model!r} is neither a Model nor a Stream. Pass it to load first.")
    if not model.graph.outputs:
        raise InputError(f"{model.name} has no output. End it with an OutputLayer.")
    return model.graph


def _network(source: Source) -> zoo.Network | None:
    if isinstance(source, zoo.Network):
        return source
    if not isinstance(source, str):
        return None
    if source.lower() not in zoo.names():
        from graph_examples.formats import is_model_path

        if is_model_path(source):
            return None
    return zoo.find(source.lower())


def _import(
    source: FilePath | Stream,
    input_shapes: InputShapes | None,
    preprocessing: Preprocessing | None,
) -> Model:
    from graph_examples.formats import read_model
    from graph_examples.zoo.imported import imported_model

    if isinstance(source, Stream):
        return imported_model(_graph(source), source.name, preprocessing=preprocessing)
    name = os.path.basename(os.path.abspath(source))
    return imported_model(read_model(source, input_shapes), name, os.fspath(source), preprocessing)


def _choose(what: str, given: str, choices: Sequence[Choice]) -> Choice:
    for choice in choices:
        if choice.lower() == given.lower():
            return choice
    raise InputError(f"There is no {what} '{given}'. Choose from {', '.join(choices)}.")


def _refuse(subject: str, **settings: object) -> None:
    for name, is_given in settings.items():
        if is_given:
            flag = name.replace("_", "-")
            raise InputError(f"--{flag} does not apply to {subject}. Leave it out.")


def _access(accessors: Sequence[Accessor | None], arrays: Sequence[Array]) -> bool:
    """Give every accessor its turn, even after one has asked to stop."""
    pairs = zip(accessors, arrays, strict=True)
    answers = [accessor.access_tensor(array) for accessor, array in pairs if accessor is not None]
    return all(answers)
