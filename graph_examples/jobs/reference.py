"""Checks a run's outputs against a file."""

import math
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from accessors import Comparison, compare
from accessors.arrays import check_count, check_shape, check_type, read_arrays
from graph_examples.graph import Array, Graph, Shape, ops
from graph_examples.graph.tensor import TO_NCHW
from graph_examples.runtime import Session

if TYPE_CHECKING:
    from graph_examples.check.tolerance import Arithmetic

_ONE_TOLERANCE = (1e-3, 0.0)  # That of nnpkg-test.


@dataclass(frozen=True)
class Match:
    """How one output compares with its reference."""

    output: str
    result: Comparison
    rule: str  # The tolerance, in words.


@dataclass(frozen=True)
class Reference:
    """The outputs that a run should give, and the name of their file."""

    name: str
    arrays: Sequence[Array]
    packaged: bool = False  # An nnpackage's own test, of the model as it is stored.

    def compare(
        self,
        session: Session,
        outputs: Sequence[Array],
        atol: float | None = None,
        rtol: float | None = None,
        pinned: Collection[str] = (),
    ) -> list[Match]:
        """Compare each output with its reference.

        `pinned` are the targets that single layers were sent to.
        """
        from graph_examples.check.tolerance import Arithmetic

        return self.check(session.graph, Arithmetic.of(session, pinned), outputs, atol, rtol)

    def check(
        self,
        graph: Graph,
        arithmetic: "Arithmetic",
        outputs: Sequence[Array],
        atol: float | None,
        rtol: float | None,
    ) -> list[Match]:
        """Do the work of `compare`, for outputs that came from elsewhere."""
        from graph_examples.check import tolerance

        matches = []
        for tensor, output, expected in zip(graph.outputs, outputs, self.arrays, strict=True):
            check_shape(expected.shape, output.shape, self.name)
            if atol is None and rtol is None and not self.packaged:
                result = tolerance.check_output(graph, tensor, output, expected, arithmetic)
                rule = tolerance.describe(graph, tensor, expected, arithmetic)
            else:
                usual = _ONE_TOLERANCE
                if not self.packaged:
                    usual = tolerance.default_tolerance(graph, tensor, expected)
                given = usual[0] if atol is None else atol, usual[1] if rtol is None else rtol
                if expected.dtype.kind == "f":
                    result = compare(tensor.real(output), expected, *given)
                else:
                    result = compare(output, expected, *given, zero_point=tensor.zero_point)
                rule = "atol {:g}, rtol {:g}".format(*given)
            matches.append(Match(tensor.name, result, rule))
        return matches


def format_matches(matches: Sequence[Match], reference: str) -> str:
    lines = []
    for index, match in enumerate(matches):
        lines += [f"Output {index} {match.output!r}:"] * (len(matches) > 1)
        lines += [match.result.report(reference), f"         Tolerance: {match.rule}."]
    return "\n".join(lines)


def matches_json(matches: Sequence[Match]) -> dict[str, object]:
    results = [match.result for match in matches]
    return _json(_merged(results)) | {"outputs": [_json(result) for result in results]}


def read_expected(
    path: str, graph: Graph, shapes: Sequence[Shape], may_be_nhwc: bool
) -> list[Array] | None:
    """Read the reference for the graph's outputs, which will have these shapes.

    Returns None for an HDF5 file, which can be read only once the outputs' types are final.
    """
    from graph_examples.formats.hdf5 import is_hdf5

    if is_hdf5(path) and os.path.exists(path):
        return None
    arrays = read_arrays(path)
    check_count(len(arrays), len(shapes), path)
    first = arrays[0]
    if may_be_nhwc and first.ndim > 2 and first.shape[-1:] == shapes[0][1:2]:
        arrays[0] = first.reshape(-1, *first.shape[-3:]).transpose(TO_NCHW)
    # A model that runs whole elsewhere may size its outputs by the data, so its run must tell.
    if not (len(graph.nodes) == 1 and isinstance(graph.nodes[0].op, ops.Opaque)):
        for array, shape in zip(arrays, shapes, strict=True):
            check_shape(array.shape, shape, path)
    return arrays


def to_reference(path: str, arrays: list[Array] | None, graph: Graph) -> Reference:
    """Make a `Reference` of what `read_expected` gave, now that the outputs' types are final."""
    from graph_examples.formats.hdf5 import read_tensors

    arrays = arrays or read_tensors(path, graph.outputs)
    for tensor, array in zip(graph.outputs, arrays, strict=True):
        if not (tensor.quantization and array.dtype.kind == "f"):
            check_type(array.dtype, tensor.dtype, path)
    return Reference(path, arrays)


def _merged(results: Sequence[Comparison]) -> Comparison:
    """Sum the elements of all the outputs, with the worst errors of any output."""

    def rank(error: float) -> float:
        return math.inf if math.isnan(error) else error

    worst = max(results, key=lambda result: rank(result.max_abs_error))
    return Comparison(
        matches=sum(result.matches for result in results),
        count=sum(result.count for result in results),
        max_abs_error=worst.max_abs_error,
        where=worst.where,
        relative_l2=max((result.relative_l2 for result in results), key=rank),
        top_class_agrees=results[0].top_class_agrees,
    )


def _json(result: Comparison) -> dict[str, object]:
    return {"percent": result.percent, **vars(result), "passed": result.passed}
