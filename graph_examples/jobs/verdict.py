"""Keeps a converted model beside its original, to find the faults that need no reference.

Those are NaN, infinities, and what a narrow type has destroyed.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graph_examples.graph import Array, Tensor
from graph_examples.jobs.inputs import InputOptions, Inputs
from graph_examples.jobs.loading import load_with_inputs
from graph_examples.jobs.options import ModelOptions, Samples, Source
from graph_examples.model.description import Model
from graph_examples.model.feeding import retyped_inputs
from graph_examples.runtime import Session
from graph_examples.support.errors import Fault
from graph_examples.support.options import option_name


@dataclass(frozen=True)
class Conversion:
    """A model as it is stored, the same in the type that was asked for, and its calibration."""

    stored: Model
    model: Model
    samples: Samples = ()

    @property
    def has_float_form(self) -> bool:
        """Whether the model is narrow, and there is a float one to judge it by."""
        return self.model.data_type != "F32" and not self.stored.data_type.startswith("Q")

    def narrowing_fault(self, inputs: Inputs) -> Fault | None:
        """Find an overflow or a lost output that the narrow type causes.

        Noise says nothing of scales that were set for real data, so their samples stand in for it.
        """
        return self.fault_on(() if inputs.source == "random" else inputs.arrays)

    def fault_on(self, inputs: Sequence[Array]) -> Fault | None:
        if not self.has_float_form:
            return None
        from graph_examples.quantize.faults import narrowing_fault

        return narrowing_fault(self.model, *inputs)

    def non_finite_fault(
        self, session: Session, inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> Fault | None:
        """Find a NaN in an output, or an infinity that the float model does not give."""
        if all(map(_is_finite, outputs)):
            return None
        found = self._unexplained(inputs, outputs)
        if found is None:
            return None
        if (fault := self.fault_on(inputs)) and fault.kind == "overflow":
            return fault
        tensor, is_nan = found
        bad = np.isnan if is_nan else np.isinf
        layers = session.trace(*inputs).items()
        first = next((name for name, a in layers if a.dtype.kind == "f" and bad(a).any()), None)
        held = "NaN" if is_nan else "an infinity that the float model does not give"
        if not all(map(_is_finite, inputs)):
            cure = "The input is not finite either. Check its file and its preprocessing."
        else:
            check = option_name("compare_with", "ref")
            cure = f"Check the input and the weights, and then the target with {check}."
        start = f", first seen in layer '{first}'" if first else ""
        message = f"Output '{tensor.name}' holds {held}{start}. {cure}"
        return Fault("nan" if is_nan else "infinity", first or tensor.name, message)

    def _unexplained(
        self, inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> tuple[Tensor, bool] | None:
        """Find the first output at fault, and whether that is for a NaN."""
        from graph_examples.quantize.float_form import widened
        from graph_examples.quantize.observation import exposing, run_for_values

        tensors = self.model.graph.outputs
        for tensor, array in zip(tensors, outputs, strict=True):
            if tensor.is_float and np.isnan(array).any():
                return tensor, True
        wide = widened(self.stored.graph)
        with exposing(wide, wide.outputs, "ref") as session:
            exact = run_for_values(session, self._real(inputs))
        for tensor, array, twin in zip(tensors, outputs, wide.outputs, strict=True):
            if not _is_finite(array):
                wanted, infinite = exact[twin], np.isinf(array)
                if wanted.shape != array.shape or (wanted != array)[infinite].any():
                    return tensor, False
        return None

    def _real(self, inputs: Sequence[Array]) -> list[Array]:
        """Restate the converted model's inputs as the stored one takes them."""
        return retyped_inputs(inputs, self.model.graph, self.stored.graph)


def read_conversion(
    source: Source, options: ModelOptions, input_options: InputOptions
) -> tuple[Conversion, Inputs]:
    """Load a model and its inputs."""
    model, inputs = load_with_inputs(source, options, input_options)
    return Conversion(model.original or model, model, model.calibration), inputs


class OutputWatch:
    """Sees every run's outputs, and keeps the first NaN or unexplained infinity as its `fault`."""

    def __init__(self, conversion: Conversion, session: Session) -> None:
        self.fault: Fault | None = None
        self._conversion, self._session = conversion, session

    def see(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        self.fault = self.fault or self._conversion.non_finite_fault(self._session, inputs, outputs)

    def run(self, *inputs: Array) -> list[Array]:
        outputs = self._session.run(*inputs)
        self.see(inputs, outputs)
        return outputs


def _is_finite(array: Array) -> bool:
    return array.dtype.kind != "f" or bool(np.isfinite(array).all())
