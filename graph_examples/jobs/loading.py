"""Loads a model and its inputs: reads it as it is stored, calibrates it, and gives it its type."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import fields, replace
from itertools import islice
from pathlib import Path
from typing import Any, cast

import numpy as np

from accessors.base import FilePath
from graph_examples import zoo
from graph_examples.graph import Graph, ops
from graph_examples.graph.graph import Resizing
from graph_examples.graph.state import has_state
from graph_examples.graph.stream import Stream
from graph_examples.jobs.describing import described
from graph_examples.jobs.inputs import (
    InputOptions,
    Inputs,
    blaming_size,
    packaged_inputs,
    read_inputs,
    require_files,
    require_input_files,
    shape_for_picture,
    shape_for_tensor,
)
from graph_examples.jobs.keywords import loads_with
from graph_examples.jobs.options import (
    NETWORK_EXTRAS,
    PICTURE_OPTIONS,
    ModelOptions,
    Samples,
    Source,
)
from graph_examples.model.default_inputs import default_inputs
from graph_examples.model.description import (
    IO_DTYPES,
    DataType,
    IoType,
    Model,
    Precision,
    usual_pixels,
)
from graph_examples.model.feeding import random_inputs, retyped_inputs, tensor_inputs
from graph_examples.support.errors import Fault, InputError, NotApplicableError, OpenShapeError
from graph_examples.support.notices import warn
from graph_examples.support.options import option_name
from graph_examples.support.samples import resolve

_MOST_PAIRS = 32  # Of pictures, to calibrate on.


@loads_with(ModelOptions)
def load(source: Source, **options: Any) -> Model:
    """Load a network of the zoo by name, a model file or a stream, in `data_type` or its own.

    `calibration`, for the 8-bit types, is a folder, or a list of one list of inputs for each run.
    `keep_float` names layers or operator kinds that stay F32, and more are chosen until the model
    agrees with float to `min_agreement`. `io_type` is the type of the inputs and outputs.
    """
    known = [field.name for field in fields(ModelOptions)]
    if unknown := next((name for name in options if name not in known), None):
        raise InputError(f"load has no argument `{unknown}`. It takes {', '.join(known)}.")
    return load_model(source, ModelOptions(**options))


def load_model(source: Source, options: ModelOptions) -> Model:
    """Load the model that `load_with_inputs` gives when it is given no input."""
    stored = read_stored(source, options)
    _require_convertible(stored, options.data_type)
    return _calibrated(stored, options, InputOptions(), None)


def load_with_inputs(
    source: Source,
    options: ModelOptions,
    inputs: InputOptions,
    *,
    allow_seeded: bool = False,
    check: Callable[[Model, Inputs], None] | None = None,
) -> tuple[Model, Inputs]:
    """Load a model in its final type, and read the inputs as it takes them.

    `allow_seeded` lets seeded weights stand in for a checkpoint that cannot be downloaded.
    `check` sees the stored model and its inputs, to refuse other files before the slow calibration.
    """
    require_input_files(inputs)
    try:
        stored = read_stored(source, options, allow_seeded)
    except OpenShapeError as error:
        shape = shape_for_tensor(inputs, error.axes) or shape_for_picture(inputs, error.axes)
        if not shape:
            raise
        options = replace(options, input_shapes={None: shape})
        with blaming_size(inputs.pictures[0]) if inputs.pictures else nullcontext():
            stored = read_stored(source, options)
        if _needs_scales(stored, options.data_type):  # Those are for one size.
            raise
        given = preflight(stored, options, inputs)
        given = given and replace(given, own_sizes=bool(inputs.pictures))
    else:
        given = preflight(stored, options, inputs)
    if check:
        check(stored, given or Inputs([], "golden" if inputs.load else "tensors"))
    model = _calibrated(stored, options, inputs, given)
    if given is None:
        return model, read_inputs(inputs, model)
    return model, replace(given, arrays=retyped_inputs(given.arrays, stored.graph, model.graph))


def read_stored(source: Source, options: ModelOptions, allow_seeded: bool = False) -> Model:
    """Read a model as it is stored. It carries `keep_float` and `io_type` for `convert`."""
    if isinstance(source, Model):
        _refuse("a model that is loaded already", **_changed(options))
        return source
    if isinstance(options.labels, str | os.PathLike):
        require_files(resolve(os.fspath(options.labels)))
    extras = {name: getattr(options, name) for name in (*NETWORK_EXTRAS, "weights_layout")}
    given = {name: value for name, value in extras.items() if value is not None}
    if network := network_of(source):
        _refuse(
            network.name,
            input_shapes=options.input_shapes,
            fixed_inputs=options.fixed_inputs,
            signature=options.signature,
        )
        _refuse(
            f"{network.name}, which has its own preprocessing",
            **{name: getattr(options, name) for name in ("preprocessing", *PICTURE_OPTIONS)},
        )
        request = zoo.Request(
            weights=os.fspath(options.weights),
            data=os.fspath(options.data) if options.data else None,
            batches=options.batches,
            data_type=cast(DataType, options.data_type or network.default_type),
            logits=options.logits,
            allow_seeded=allow_seeded,
            **given,
        )
        model = network.load(request)
    else:
        _refuse(
            "a model file, which holds its own weights and shapes",
            weights=options.weights not in ("auto", "random"),
            data=options.data,
            batches=options.batches not in (None, 1),
            logits=options.logits,
            **dict.fromkeys(given, True),
        )
        model = _retypable(_import(cast(FilePath | Stream, source), options), options)
    kept = (
        options.keep_float.split(",") if isinstance(options.keep_float, str) else options.keep_float
    )
    precision = Precision(
        tuple(str(name).strip() for name in kept),
        cast(IoType | None, options.io_type),
        options.min_agreement,
    )
    return _with_precision(described(model, options), precision)


def preflight(stored: Model, options: ModelOptions, inputs: InputOptions) -> Inputs | None:
    """Refuse a type or an input that a stored model cannot have, and return its inputs.

    Returns None for tensor files that may hold 8-bit codes, which have no scale until it has.
    """
    require_input_files(inputs)
    _require_convertible(stored, options.data_type)
    # A package's test case is for the types of input and output that it is stored with.
    is_whole_file = stored.variant is None and stored.weights.origin and not options.io_type
    origin = stored.weights.origin
    if is_whole_file and not inputs.given and (packaged := packaged_inputs(origin, options)):
        return packaged
    try:
        given = read_inputs(inputs, stored)
    except InputError:
        takes_codes = options.io_type not in (None, "F32") and stored.data_type == "F32"
        if takes_codes and (inputs.input or inputs.load):
            return None
        raise
    if given.pictures and stored.task == "detect":
        from graph_examples.model.heads import check_head

        check_head(stored)
    return given


def convert(model: Model, data_type: str | None, samples: Samples) -> Model:
    """Give a model from `read_stored` its type."""
    _require_convertible(model, data_type)
    if data_type is None or data_type == model.data_type:
        return model
    from graph_examples.quantize.dynamic_int8 import suits_dynamic
    from graph_examples.quantize.narrowing import converted, narrow

    result = narrow(model, cast(DataType, data_type), samples)
    resizing = None  # 8-bit scales are calibrated at one shape.
    if data_type == "F16" or suits_dynamic(model):
        narrowed, widened = result.data_type, result.precision.widened
        resizing = _followed_by(
            model, lambda graph: converted(replace(model, graph=graph), narrowed, [], widened).graph
        )
    return _with_io_type(replace(result, resizing=resizing))


def _needs_scales(stored: Model, data_type: str | None) -> bool:
    """Test for a conversion to 8 bits that is calibrated, and not dynamic."""
    if stored.data_type != "F32" or not (data_type or "").startswith("Q"):
        return False
    from graph_examples.quantize.dynamic_int8 import suits_dynamic

    return not suits_dynamic(stored)


def _followed_by(model: Model, change: Callable[[Graph], Graph]) -> Resizing | None:
    """Make the same change to the graph of each other shape that a model may take."""
    if (resizing := model.resizing) is None:
        return None
    return Resizing(resizing.open_axes, lambda shapes: change(resizing.graph_for(shapes)))


def _require_convertible(model: Model, data_type: str | None) -> None:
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
    if data_type not in (None, model.data_type) and has_state(model.graph):
        raise NotApplicableError(
            f"{model.name} keeps state, so it runs only as it is stored. "
            f"Leave out {option_name('data_type')}."
        )


def _calibrated(
    stored: Model, options: ModelOptions, inputs: InputOptions, given: Inputs | None
) -> Model:
    """Convert a model on the user's samples, or else on stand-ins."""
    if (samples := _given_samples(stored, options, inputs, given)) is not None:
        return convert(stored, options.data_type, samples)
    model = convert(stored, options.data_type, _stand_ins(stored, options, inputs))
    return replace(model, has_made_up_scales=options.weights != "random")


def _given_samples(
    model: Model, options: ModelOptions, inputs: InputOptions, given: Inputs | None
) -> Samples | None:
    """Take `calibration`, else the given input. None if the type needs samples, and has neither.

    The input of a golden stands for the samples that its model was calibrated on. F16 has no
    scales to set, and takes only what the user gave, to be compared with float on.
    """
    calibration = options.calibration
    if options.data_type in (None, "F32") or model.data_type != "F32":
        given_too = {"calibration": calibration is not None, "min_agreement": options.min_agreement}
        for name in filter(given_too.get, given_too):
            warn(
                f"{option_name(name)} is ignored: it serves a narrow "
                f"{option_name('data_type')} with float weights."
            )
        return []
    if options.data_type == "F16" and calibration is None:
        return _input_to_judge_on(model, given)
    from graph_examples.quantize import samples
    from graph_examples.quantize.dynamic_int8 import suits_dynamic

    if model.preprocessing and len(model.graph.inputs) > 1:
        if given and given.pictures and (runs := _samples_beside(model, options, given)):
            return runs
        model = replace(model, preprocessing=None)  # Pictures alone cannot make its samples.
    if isinstance(calibration, str | os.PathLike):
        return samples.folder_samples(model, calibration)
    if calibration is not None:
        if not calibration or not all(isinstance(run, list | tuple) for run in calibration):
            raise InputError(
                "Give calibration a folder, or a list of inputs for each run: [[first], [second]]."
            )
        return calibration
    if kept := _golden_sample_files(inputs):
        return [tensor_inputs(path, model.graph.inputs, model.fixed_inputs) for path in kept]
    if suits_dynamic(model):  # A golden that keeps no samples was made with none.
        return _input_to_judge_on(model, given) if kept is None else []
    if given and given.source == "pictures":
        return samples.picture_samples(model, given.pictures)
    if given and given.source == "tensors":
        return samples.single_sample(given.arrays, "the input alone")
    return None


def _input_to_judge_on(model: Model, given: Inputs | None) -> Samples:
    """Take the user's input as the sample of a type that has no scales to set."""
    # Pictures are all of one range, so each need not make a model of its own.
    takes_pictures = model.preprocessing and model.knows_pixels
    return [given.arrays] if given and given.source != "random" and not takes_pictures else []


def _golden_sample_files(inputs: InputOptions) -> list[Path] | None:
    from graph_examples.quantize.samples import golden_sample_files

    file = inputs.load or next(iter(inputs.input_files), None)
    return golden_sample_files(file) if file else None


def _stand_ins(model: Model, options: ModelOptions, inputs: InputOptions) -> Samples:
    """Make samples of the bundled picture, or else of the default input."""
    from graph_examples.quantize import samples

    if len(model.graph.inputs) > 1:
        model = replace(model, preprocessing=None)
    if is_golden := _golden_sample_files(inputs) is not None:
        # A golden that keeps no samples was calibrated on uniform noise, or on crops of the
        # bundled picture, raw if need be.
        if not model.preprocessing:
            return samples.single_sample(random_inputs(model), "random values")
        model = replace(model, knows_pixels=True)
    if model.preprocessing and model.knows_pixels:
        return samples.picture_samples(model, collages=not is_golden)
    if model.preprocessing and options.weights != "random":  # Which asks only for a time.
        raise InputError(
            f"{model.name} cannot be calibrated on a picture, as it does not say how those are "
            f"normalised for it. {usual_pixels()} Or give {option_name('calibration', 'DIR')} "
            "with .npy inputs."
        )
    source = "the default input" if model.preprocessing else "random values"
    return samples.single_sample(default_inputs(model), source)


def _samples_beside(model: Model, options: ModelOptions, given: Inputs) -> Samples:
    """Make samples of pictures for a model of several inputs, whose others stay as given."""
    graph, folder = model.graph, options.calibration
    if given.further_pictures:  # They belong together, so none is cropped or replaced.
        step = max(1, len(given.pictures) // given.picture_shape[0] // _MOST_PAIRS)
        runs = islice(given.batches(model), 0, None, step)
        return [run.arrays for run in runs] if folder is None else []
    is_folder = isinstance(folder, str | os.PathLike)
    if folder is not None and (not is_folder or any(Path(str(folder)).rglob("*.[nN][pP][yYzZ]"))):
        return []
    place = given.picture_place
    before, (picture, *after) = given.arrays[:place], given.arrays[place:]
    alone = replace(model, graph=Graph([graph.inputs[place]]))
    pictures = replace(given, arrays=[picture], picture_place=0)
    samples = _given_samples(alone, options, InputOptions(), pictures) or []
    return [[*before, *run, *after] for run in samples]


def _with_precision(model: Model, precision: Precision) -> Model:
    """Check the names now, before calibration. A model that is stored narrow gets `io_type`."""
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
    from graph_examples.quantize.io_types import with_io_type

    dtype = np.dtype(IO_DTYPES[model.precision.io_type])
    resizing = _followed_by(model, lambda graph: with_io_type(graph, dtype))
    return replace(model, graph=with_io_type(model.graph, dtype), resizing=resizing)


def find_narrowing_fault(model: Model, inputs: Inputs | None = None) -> Fault | None:
    """Find what a narrow type has destroyed: on the model's own samples, or on a real input."""
    if model.original is None and model.data_type != "F16":
        return None
    from graph_examples.quantize.faults import narrowing_fault

    fault = narrowing_fault(model)
    if fault or inputs is None or inputs.source == "random":
        return fault
    return narrowing_fault(model, *inputs.arrays)


def require_real_samples(model: Model) -> None:
    """Refuse to ship a user's model whose 8-bit scales come from stand-in samples."""
    if model.has_made_up_scales and model.weights.source == "file":
        raise InputError(
            f"{model.name} has no samples of its own, and 8-bit scales from stand-ins may ruin it. "
            f"Give {option_name('calibration', 'DIR')} with real inputs."
        )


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
    if not isinstance(source, str | os.PathLike | Stream | Model):
        raise InputError(
            f"Cannot load {type(source).__name__}. Give a network's name, the path of a model "
            "file, a Stream or a Network."
        )
    if isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".py"):
        return zoo.from_file(os.path.abspath(source))
    if not isinstance(source, str):
        return None
    if source.lower() not in zoo.names():
        from graph_examples.formats import is_model_path

        if is_model_path(source):
            return None
    return zoo.find(source.lower())


def _import(source: FilePath | Stream, options: ModelOptions) -> Model:
    from graph_examples.formats import read_model
    from graph_examples.model.imported import imported_model

    if isinstance(source, Stream):
        _refuse("a stream", fixed_inputs=options.fixed_inputs, signature=options.signature)
        return imported_model(graph_of(source), source.name)
    name = os.path.basename(os.path.abspath(source))
    graph = read_model(source, options.input_shapes, options.signature, options.fixed_inputs)
    return imported_model(graph, name, os.fspath(source))


def _retypable(model: Model, options: ModelOptions) -> Model:
    """Give a model whose only 8-bit layers are dynamic as floats, if it is to be converted."""
    nodes = model.graph.nodes
    if not any(ops.dynamic_span(node.op) for node in nodes):
        return model
    has_codes = options.io_type not in (None, "F32")
    is_changed = options.calibration is not None or options.keep_float or has_codes
    is_kept = options.data_type in (None, model.data_type) and not (
        options.data_type and is_changed
    )
    if is_kept or any(node.output.quantization for node in nodes):
        return model
    from graph_examples.graph.passes.dynamic_layers import without_dynamic

    graph, resizing = without_dynamic(model.graph), _followed_by(model, without_dynamic)
    return replace(model, graph=graph, data_type="F32", resizing=resizing)


def _changed(options: ModelOptions) -> dict[str, bool]:
    usual = vars(ModelOptions())
    return {name: value is not usual[name] for name, value in vars(options).items()}


def _refuse(subject: str, **settings: object) -> None:
    for name, is_given in settings.items():
        if is_given:
            raise NotApplicableError(
                f"{option_name(name)} does not apply to {subject}. Leave it out."
            )
