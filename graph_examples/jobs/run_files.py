"""Reads and checks every file of a run, so that a mistake shows before anything is compiled."""

from pathlib import Path
from typing import TYPE_CHECKING

from accessors.pictures import as_frame
from graph_examples import check
from graph_examples.graph import Array, Graph
from graph_examples.jobs.accuracy import Labelled, read_labelled_pictures
from graph_examples.jobs.inputs import InputOptions, Inputs, read_other_inputs, require_files
from graph_examples.jobs.loading import load_with_inputs
from graph_examples.jobs.request import FLOAT, Request
from graph_examples.model import feeding
from graph_examples.model.description import Model
from graph_examples.support.errors import InputError, TargetError
from graph_examples.support.notices import warn
from graph_examples.support.options import option_name

if TYPE_CHECKING:
    from graph_examples.check.layer_files import LayerDump


class RunFiles:
    """The model in its final type, its inputs, and whatever the run is to be compared with."""

    def __init__(self, request: Request) -> None:
        checks, outputs, scored = request.checks, request.outputs, request.accuracy.source
        self._request = request
        self.labelled: Labelled | None = None
        self.beside_labelled: list[Array] = []  # The inputs that go with each of those pictures.
        _refuse_clashes(request)
        require_files(checks.reference, request.accuracy.validation_file)
        _require_other_target(request)
        self.layers = _read_layers(checks.compare_with)
        needs_weights = (
            *(scored, checks.reference, self.layers),
            *(outputs.save_output, outputs.save_image, outputs.dump, outputs.dump_layers),
        )
        self.model, self.inputs = load_with_inputs(
            request.source,
            request.model,
            InputOptions() if scored else request.inputs,
            allow_seeded=not any(needs_weights),
            check=self._before_calibration,
        )
        if self.beside_labelled and self.model.original:
            self.beside_labelled = _retyped(self.beside_labelled, self.model.original, self.model)
        if checks.compare_with == FLOAT:
            from graph_examples.quantize.comparison import require_float_form

            require_float_form(self.model)
        self.reference = self._read_reference()

    def _before_calibration(self, stored: Model, inputs: Inputs) -> None:
        request = self._request
        self.labelled = read_labelled_pictures(request.accuracy, stored)
        if self.labelled:
            self.beside_labelled = _read_beside_labelled(request, stored)
        _require_room_for_outputs(request, stored, inputs)
        if path := request.outputs.save_image:
            from graph_examples.report.answers import require_drawable

            require_drawable(stored, bool(inputs.pictures), path)
        if path := request.checks.reference:
            from accessors import read_arrays
            from graph_examples.formats.hdf5 import is_hdf5

            if not is_hdf5(path):
                read_arrays(path)  # Whether they fit can be told only once the type is final.

    def _read_reference(self) -> "check.Reference | None":
        checks, inputs = self._request.checks, self.inputs
        if checks.reference:
            rows = len(inputs.pictures) if len(inputs.pictures) > 1 else None
            return check.read_reference(
                checks.reference, self.model, rows=rows, may_be_nhwc=checks.reference_may_be_nhwc
            )
        if inputs.expected_file and inputs.expected and not self.labelled:
            is_as_stored = self.model.original is None
            return check.Reference(inputs.expected_file, inputs.expected, is_packaged=is_as_stored)
        return None


def _refuse_clashes(request: Request) -> None:
    if request.soak.rate and not (request.soak.duration or request.timing.iterations):
        raise InputError(
            f"{option_name('rate')} does not say for how long to run. "
            f"Give {option_name('duration')} or {option_name('iterations')}."
        )
    accuracy = request.accuracy
    listed, folder = option_name("validation_file"), option_name("validation_path")
    if not accuracy.source:
        if request.checks.min_accuracy is not None:
            raise InputError(
                f"{option_name('min_accuracy')} has no labelled pictures to score. "
                f"Give {folder} or {listed}."
            )
        return
    given = vars(request.inputs) | vars(request.checks) | vars(request.outputs)
    for name in ("load", "reference", "dump", "save_image"):
        if given[name]:
            raise _clash_with_labels(request, name)
    if images := ", ".join(request.inputs.picture_names):  # Compute Library's examples take both.
        warn(f"Ignoring {images}, since the pictures come from {accuracy.source}.")


def _clash_with_labels(request: Request, name: str) -> InputError:
    source = "validation_file" if request.accuracy.validation_file else "validation_path"
    return InputError(f"{option_name(name)} does not go with {option_name(source)}. Keep one.")


def _read_beside_labelled(request: Request, model: Model) -> list[Array]:
    if request.inputs.input and not feeding.other_inputs(model.graph):
        raise _clash_with_labels(request, "input")
    batch = feeding.picture_tensor(model.graph).shape[0]
    if request.outputs.save_output and any(y.shape[:1] != (batch,) for y in model.graph.outputs):
        raise _clash_with_labels(request, "save_output")  # They have no row for each picture.
    return read_other_inputs(request.inputs, model)


def _retyped(others: list[Array], stored: Model, final: Model) -> list[Array]:
    given, wanted = (Graph(feeding.other_inputs(model.graph)) for model in (stored, final))
    return feeding.retyped_inputs(others, given, wanted)


def _require_other_target(request: Request) -> None:
    """Refuse now a target to compare with that cannot start, and not after the first run."""
    target = request.checks.other_target
    if target is None or target == "ref":  # It needs nothing, so it always starts.
        return
    from graph_examples.measure.checkup import why_unavailable

    if failure := why_unavailable(target, request.where.session.to_compare_on(target)):
        raise TargetError(f"Cannot compare with {target}. {failure.reason}")


def _read_layers(other: str | Path | None) -> "LayerDump | None":
    if not isinstance(other, Path):
        return None
    from graph_examples.check.layer_files import read_layers

    return read_layers(other)


def _require_room_for_outputs(request: Request, model: Model, inputs: Inputs) -> None:
    tensors, saved = model.graph.outputs, request.outputs.save_output
    if saved and len(tensors) > 1 and not saved.lower().endswith(".npz"):
        raise InputError(
            f"{model.name} has {len(tensors)} outputs, and {saved} can hold one. "
            "End the name in .npz."
        )
    if len(inputs.pictures) <= 1:
        return
    batch, images = inputs.picture_shape[0], " with ".join(request.inputs.picture_names)
    if request.outputs.dump and len(inputs.pictures) > batch:
        raise InputError(
            f"{option_name('dump')} holds one run, and {images} takes several. "
            f"Use {option_name('save_output')} instead."
        )
    are_gathered = saved or request.checks.reference
    if (
        are_gathered
        and inputs.own_sizes
        and len({as_frame(p).region[2:] for p in inputs.pictures}) > 1
    ):
        raise InputError(
            f"The pictures of {images} differ in size, so their outputs cannot "
            f"be gathered. Give one picture, or {option_name('input_shapes')}."
        )
    if are_gathered and any(t.shape[:1] != (batch,) for t in tensors):
        raise InputError(
            f"The outputs of {model.name} have no row for each picture, so those of a folder "
            f"cannot be gathered. Give {option_name('image')} one picture."
        )
