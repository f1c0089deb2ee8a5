"""Checks a run's outputs against a file."""

import math
import os
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass

from accessors import Comparison, compare
from accessors.arrays import check_count, check_shape, check_type, read_arrays
from graph_examples.graph import Array, Graph, Shape, Tensor
from graph_examples.graph.tensor import TO_NCHW

_ONE_TOLERANCE = (1e-3, 0.0)  # That of nnpkg-test.


@dataclass(frozen=True)
class Reference:
    name: str
    arrays: Sequence[Array]
    packaged: bool = False

    def check(self, args: Namespace, graph: Graph, outputs: Sequence[Array]) -> dict[str, object]:
        """Print the result for each output, and return the JSON's `match`."""
        results: list[Comparison] = []
        for tensor, output, expected in zip(graph.outputs, outputs, self.arrays, strict=True):
            atol, rtol = self._tolerance(args, graph, tensor, expected)
            if expected.dtype.kind == "f":
                result = compare(tensor.real(output), expected, atol, rtol)
            else:
                result = compare(output, expected, atol, rtol, zero_point=tensor.zero_point)
            if len(outputs) > 1:
                print(f"Output {len(results)} {tensor.name!r}:")
            print(result.report(self.name))
            print(f"         Tolerance: atol {atol:g}, rtol {rtol:g}.")
            results.append(result)
        return _json(_merged(results)) | {"outputs": [_json(result) for result in results]}

    def _tolerance(
        self, args: Namespace, graph: Graph, tensor: Tensor, expected: Array
    ) -> tuple[float, float]:
        from graph_examples.measure.tolerance import default_tolerance

        as_packaged = self.packaged and not args.type
        atol, rtol = _ONE_TOLERANCE if as_packaged else default_tolerance(graph, tensor, expected)
        return atol if args.atol is None else args.atol, rtol if args.rtol is None else args.rtol


def read_expected(args: Namespace, shapes: Sequence[Shape]) -> list[Array] | None:
    """The arrays of --reference, for outputs of these shapes. An HDF5 file has to wait: None."""
    from graph_examples.formats.hdf5 import is_hdf5

    path = args.reference
    if is_hdf5(path) and os.path.exists(path):
        return None
    arrays = read_arrays(path)
    check_count(len(arrays), len(shapes), path)
    first = arrays[0]
    if args.expected_output_filename and first.ndim > 2 and first.shape[-1:] == shapes[0][1:2]:
        arrays[0] = first.reshape(-1, *first.shape[-3:]).transpose(TO_NCHW)  # edsr's is NHWC.
    for array, shape in zip(arrays, shapes, strict=True):
        check_shape(array.shape, shape, path)
    return arrays


def to_reference(path: str, arrays: list[Array] | None, graph: Graph) -> Reference:
    """The checks that need the outputs' final types."""
    from graph_examples.formats.hdf5 import read_tensors

    arrays = arrays or read_tensors(path, graph.outputs)
    for tensor, array in zip(graph.outputs, arrays, strict=True):
        if not (tensor.quantization and array.dtype.kind == "f"):
            check_type(array.dtype, tensor.dtype, path)
    return Reference(path, arrays)


def _merged(results: Sequence[Comparison]) -> Comparison:
    """All the elements together, with the worst errors of any output."""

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
