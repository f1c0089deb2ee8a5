"""Loads a model: reads it as it is stored, calibrates it, and converts it to a type."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from accessors.base import FilePath
from graph_examples import zoo
from graph_examples.graph import Array, Graph
from graph_examples.graph.stream import Stream
from graph_examples.jobs.keywords import loads_with
from graph_examples.jobs.options import NETWORK_EXTRAS, InputShapes, ModelOptions, Samples, Source
from graph_examples.model.description import DataType, IoType, Model, Precision, Preprocessing, Task
from graph_examples.model.feeding import with_graph
from graph_examples.model.tasks import misfit
from graph_examples.support.errors import InputError, NotApplicableError
from graph_examples.support.notices import warn
from graph_examples.support.options import option_name

_IO_DTYPES = {"F32": "float32", "QASYMM8": "uint8", "QASYMM8_SIGNED": "int8"}


@loads_with(ModelOptions)
def load(source: Source, **options: Any) -> Model:
    """Load a network of the zoo by name, a model file or a stream, in `data_type` or its own.

    `calibration`, for the 8-bit types, is a folder, or a list of one list of inputs for each run.
    `keep_float` names layers or operator kinds that stay F32, and `io_type` is the type of the
    inputs and outputs.
    """
    return load_model(source, ModelOptions(**options))


@loads_with(ModelOptions)
def read(source: Source, **options: Any) -> Model:
    """Read the model as it is stored, before any calibration: the first half of `load`."""
    return read_stored(source, ModelOptions(**options))


def load_model(source: Source, options: ModelOptions) -> Model:
    """Do the work of `load`, with its options in one record."""
    stored = read_stored(source, options)
    return convert(stored, options.data_type, read_samples(stored, options))


def read_stored(source: Source, options: ModelOptions) -> Model:
    """Do the work of `read`. The model carries `keep_float` and `io_type` for `convert`."""
    extras = {name: getattr(options, name) for name in (*NETWORK_EXTRAS, "weights_layout")}
    given = {name: value for name, value in extras.items() if value is not None}
    kept = options.keep_float
    precision = Precision(
        tuple(name.strip() for name in (kept.split(",") if isinstance(kept, str) else kept)),
        cast(IoType | None, options.io_type),
    )
    network = network_of(source)
    if network is None:
        _refuse(
            "a model file, which holds its own weights and shapes",
            weights=options.weights not in ("auto", "random"),
            data=options.data,
            batches=options.batches not in (None, 1),
            **dict.fromkeys(given, True),
        )
        file = cast(FilePath | Stream, source)
        model = _import(file, options.input_shapes, options.preprocessing)
        return _with_precision(_as_shown(model, options), precision)
    _refuse(network.name, input_shapes=options.input_shapes, preprocessing=options.preprocessing)
    request = zoo.Request(
        weights=os.fspath(options.weights),
        data=os.fspath(options.data) if options.data else None,
        batches=options.batches,
        data_type=cast(DataType, options.data_type or network.default_type),
        **given,
    )
    return _with_precision(_as_shown(network.load(request), options), precision)


def read_samples(
    model: Model, options: ModelOptions, run_input: FilePath | Sequence[Array] | None = None
) -> Samples:
    """Gather the calibration samples that `options` ask for, and warn if they have no use."""
    samples = calibration_samples(model, options.data_type, options.calibration, run_input)
    if options.calibration is not None and not len(samples):
        warn(
            f"{option_name('calibration')} is ignored: it serves an 8-bit "
            f"{option_name('data_type')} with float weights."
        )
    return samples


def calibration_samples(
    model: Model,
    data_type: str | None,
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


def convert(model: Model, data_type: str | None, samples: Samples) -> Model:
    """Give a model from `read` its type: the second half of `load`."""
    keep_float, io_type = model.precision.keep_float, model.precision.io_type
    require_convertible(model, data_type)
    if data_type is None or data_type == model.data_type:
        return model
    from graph_examples.quantize import to_half, to_int8

    if data_type == "F16":
        graph = to_half(model.graph, keep_float=keep_float)
    else:
        signed = data_type == "QASYMM8_SIGNED"
        ends = _IO_DTYPES[io_type] if io_type else None
        graph = to_int8(model.graph, samples, signed=signed, keep_float=keep_float, ends=ends)
    narrow = replace(with_graph(model, graph), original=model, calibration=samples)
    return _with_io_type(replace(narrow, data_type=cast(DataType, data_type)))


def require_convertible(model: Model, data_type: str | None) -> None:
    """Refuse a type that `convert` cannot give this model."""
    io_type = model.precision.io_type
    if io_type not in (None, "F32") and not (data_type or model.data_type).startswith("Q"):
        raise NotApplicableError(
            f"{option_name('io_type', io_type)} is for an 8-bit model. "
            f"Give an 8-bit {option_name('data_type')}, or leave it out."
        )
    if data_type not in (None, model.data_type) and model.data_type != "F32":
        raise NotApplicableError(
            f"{model.name} is stored as {model.data_type}, and cannot become {data_type}. "
            f"Leave out {option_name('data_type')}, or start from the float model."
        )


def _as_shown(model: Model, options: ModelOptions) -> Model:
    """Apply the task and the letterbox."""
    task = cast(Task | None, options.task)
    if task and not (task == "detect" and model.task in ("ssd", "yolo")):
        if cause := misfit(task, model.graph):
            raise NotApplicableError(
                f"{option_name('task', task)} does not fit {model.name}. {cause}"
            )
        model = replace(model, task=task, labels=model.labels if task == model.task else None)
    if not options.letterbox:
        return model
    if model.preprocessing is None:
        raise NotApplicableError(
            f"{model.name} takes no picture. Leave out {option_name('letterbox')}."
        )
    if options.preprocessing and options.preprocessing.crop:
        raise InputError(
            f"{option_name('letterbox')} keeps the whole picture, and {option_name('crop')} only "
            "its centre. Keep one."
        )
    return replace(model, preprocessing=replace(model.preprocessing, letterbox=True, crop=None))


def _with_precision(model: Model, precision: Precision) -> Model:
    """Check the names now, before calibration. A model that is stored narrow gets its ends."""
    model = replace(model, precision=precision)
    if precision.keep_float:
        if model.data_type != "F32":
            raise NotApplicableError(
                f"{model.name} is stored as {model.data_type}, so no layer can stay in float. "
                f"Leave out {option_name('keep_float')}, or start from the float model."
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


def graph_of(model: Model | Stream) -> Graph:
    """Return the graph of a model, or of a stream that has been given its outputs."""
    if not isinstance(model, Model | Stream):
        raise InputError(f"{model!r} is neither a Model nor a Stream. Pass it to load first.")
    if not model.graph.outputs:
        raise InputError(f"{model.name} has no output. End it with an OutputLayer.")
    return model.graph


def network_of(source: Source) -> zoo.Network | None:
    """Find the network that a source is, names or defines. A model file or a stream is none."""
    if isinstance(source, zoo.Network):
        return source
    if isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".py"):
        return zoo.from_file(os.path.abspath(source))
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
    from graph_examples.model.imported import imported_model

    if isinstance(source, Stream):
        return imported_model(graph_of(source), source.name, preprocessing=preprocessing)
    name = os.path.basename(os.path.abspath(source))
    return imported_model(read_model(source, input_shapes), name, os.fspath(source), preprocessing)


def _refuse(subject: str, **settings: object) -> None:
    for name, is_given in settings.items():
        if is_given:
            raise NotApplicableError(
                f"{option_name(name)} does not apply to {subject}. Leave it out."
            )
