"""Finds the faults that need no reference: NaN, and an infinity that should not be there."""

from collections.abc import Sequence

import numpy as np

from graph_examples.graph import Array, Tensor
from graph_examples.model.description import Model
from graph_examples.runtime import Session
from graph_examples.support.errors import Fault
from graph_examples.support.options import option_name


def find_non_finite(
    model: Model, session: Session, inputs: Sequence[Array], outputs: Sequence[Array]
) -> Fault | None:
    """Find a NaN in an output, or an infinity that the float model does not give."""
    if all(map(_is_finite, outputs)) or not (found := _unexplained(model, inputs, outputs)):
        return None
    from graph_examples.quantize.faults import narrowing_fault

    if (fault := narrowing_fault(model, *inputs)) and fault.kind == "overflow":
        return fault
    tensor, is_nan = found
    is_bad = np.isnan if is_nan else np.isinf
    layers = session.trace(*inputs).items()
    first = next((name for name, a in layers if a.dtype.kind == "f" and is_bad(a).any()), None)
    held = "NaN" if is_nan else "an infinity that the float model does not give"
    start = f", first seen in layer '{first}'" if first else ""
    check = option_name("compare_with", "ref")
    cure = f"Check the input and the weights, and then the target with {check}."
    if not all(map(_is_finite, inputs)):
        cure = "The input is not finite either. Check its file and its preprocessing."
    message = f"Output '{tensor.name}' holds {held}{start}. {cure}"
    return Fault("nan" if is_nan else "infinity", first or tensor.name, message)


def _unexplained(
    model: Model, inputs: Sequence[Array], outputs: Sequence[Array]
) -> tuple[Tensor, bool] | None:
    """Find the first output at fault, and whether that is for a NaN."""
    from graph_examples.check.rounding import Simulation
    from graph_examples.graph.passes import optimize
    from graph_examples.model.feeding import retyped_inputs
    from graph_examples.quantize.float_form import widened

    tensors = model.graph.outputs
    for tensor, array in zip(tensors, outputs, strict=True):
        if tensor.is_float and np.isnan(array).any():
            return tensor, True
    wide = optimize(widened((model.original or model).graph))
    exact = Simulation(wide).run(retyped_inputs(inputs, model.graph, wide))
    for tensor, array, wanted in zip(tensors, outputs, exact, strict=True):
        is_alike = wanted.shape == array.shape
        if not _is_finite(array) and not (is_alike and (wanted == array)[np.isinf(array)].all()):
            return tensor, False
    return None


def _is_finite(array: Array) -> bool:
    return array.dtype.kind != "f" or bool(np.isfinite(array).all())
