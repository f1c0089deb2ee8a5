"""Prepares a model for a target, runs it and exports it."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from accessors import Accessor, ImageAccessor
from accessors.base import FilePath
from accessors.pictures import Picture
from graph_examples.graph import Array, Graph
from graph_examples.graph.stream import Stream
from graph_examples.graph.tensor import TO_NCHW
from graph_examples.jobs.keywords import prepares_with
from graph_examples.jobs.loading import find_narrowing_fault, graph_of, load, require_real_samples
from graph_examples.jobs.options import SessionOptions
from graph_examples.model.default_inputs import default_inputs
from graph_examples.model.description import Model
from graph_examples.model.feeding import (
    as_nchw,
    blank_input,
    located,
    picture_input,
    picture_inputs,
)
from graph_examples.runtime import Session
from graph_examples.support.errors import FaultError, InputError
from graph_examples.support.options import from_keywords


@prepares_with(SessionOptions)
def prepare(model: Model | Stream | Graph, target: str = "neon", **options: Any) -> Session:
    """Compile for a target. `session.run(*inputs)` then returns a list of outputs."""
    return open_session(model, str(target), from_keywords(SessionOptions(), options))


def open_session(model: Model | Stream | Graph, target: str, options: SessionOptions) -> Session:
    """Do the work of `prepare`, with its options in one record."""
    pinned = {name: where.lower() for name, where in (options.op_targets or {}).items()}
    graph = model if isinstance(model, Graph) else graph_of(model)
    return Session(
        graph,
        target.lower(),
        options,
        fallback=options.fallback,
        op_targets=pinned,
        model=model if isinstance(model, Model) else None,
    )


def preprocess(model: Model, *pictures: Picture) -> Array | Any:
    """Make the model's picture input from these pictures, one a row.

    Each is a file, a file's content, a `Frame`, a Pillow image, or uint8 RGB as height × width ×
    channel. Several picture inputs take the pictures in turn, and the result is a list of them.
    """
    if not isinstance(model, Model):
        raise InputError(f"{model!r} is not a Model. Pass it to load first.")
    found = [*map(located, pictures)]
    places = picture_inputs(model.graph)
    if len(places) <= 1:
        return picture_input(model, found)
    if len(found) % len(places):
        raise InputError(f"{model.name} takes {len(places)} pictures a row, and got {len(found)}.")
    return [picture_input(model, found[n :: len(places)], at) for n, at in enumerate(places)]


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
    graph, stream = graph_of(model), model if isinstance(model, Stream) else None
    fillers = inputs or (stream.input_accessors if stream else [])
    readers = outputs or (stream.output_accessors if stream else [None] * len(graph.outputs))
    if len(fillers) != len(graph.inputs) or None in fillers or len(readers) != len(graph.outputs):
        raise InputError(
            f"{model.name} has {len(graph.inputs)} input(s) and {len(graph.outputs)} output(s). "
            "Give an accessor for each input, and an accessor or None for each output."
        )
    arrays = [blank_input(tensor) for tensor in graph.inputs]
    filled = [
        as_nchw(graph, array, place)
        if len(arrays) == 1 or isinstance(fillers[place], ImageAccessor)
        else array
        for place, array in enumerate(arrays)
    ]
    results: list[Array] = []
    with prepare(model, target, **options) as session:
        while _access(fillers, filled):
            results = session.run(*arrays)
            views = [
                result.transpose(TO_NCHW) if tensor.layout == "NHWC" else result
                for tensor, result in zip(graph.outputs, results, strict=True)
            ]
            if not _access(readers, views) or not fillers:
                break
    return results


def export(model: Model | Stream, path: FilePath, *, force: bool = False) -> None:
    """Write .onnx, .tflite, .tosa or .nnpkg. A package also gets golden tensors, from `ref`.

    Without `force`, it replaces only an earlier export. It refuses a model that a narrow type has
    killed, and a user's model whose 8-bit scales were set without `calibration`.
    """
    if isinstance(model, Model):
        require_real_samples(model)
        if fault := find_narrowing_fault(model):
            raise FaultError(fault)
    write_export(model, path, force=force)


def write_export(model: Model | Stream, path: FilePath, *, force: bool) -> None:
    """Write what `export` does, for a model that has been judged already."""
    from graph_examples import formats
    from graph_examples.model.imported import export_metadata

    def test_case(packaged: Graph) -> formats.Goldens:
        source = model if isinstance(model, Model) else load(model)
        inputs = default_inputs(replace(source, graph=packaged))
        with prepare(packaged, "ref") as session:
            return formats.Goldens(inputs, session.run(*inputs))

    graph, origin = graph_of(model), model.weights.origin if isinstance(model, Model) else None
    if origin and all(map(os.path.exists, (origin, path))) and os.path.samefile(origin, path):
        raise InputError(f"The model was loaded from {path}. Write to another place.")
    metadata = export_metadata(model) if isinstance(model, Model) else {}
    formats.write_model(replace(graph, metadata=metadata), path, test_case, force=force)


def _access(accessors: Sequence[Accessor | None], arrays: Sequence[Array]) -> bool:
    """Give every accessor its turn, even after one has asked to stop."""
    pairs = zip(accessors, arrays, strict=True)
    answers = [accessor.access_tensor(array) for accessor, array in pairs if accessor is not None]
    return all(answers)
