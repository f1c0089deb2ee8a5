"""A validation run: top-1 and top-5 accuracy over a list of pictures."""

from accessors import ValidationInputAccessor
from graph_examples.api.accuracy import Accuracy, Scoring, read_labelled_pictures
from graph_examples.api.verdict import OutputWatch
from graph_examples.cli.run_request import RunRequest
from graph_examples.cli.terminal import above
from graph_examples.runtime import Session
from graph_examples.support.errors import InputError
from graph_examples.support.notices import progress, warn
from graph_examples.support.options import option_name
from graph_examples.zoo.model import Model


def read_validation(request: RunRequest, model: Model) -> ValidationInputAccessor | None:
    """Read the list of pictures, if there is one, and refuse the flags that clash with it."""
    if path := request.accuracy.validation_file:
        given = vars(request.inputs) | vars(request.outputs)
        for name in ("input", "load", "reference", "save_output", "dump", "save_image"):
            if given[name]:
                flag = option_name(name)
                raise InputError(f"{flag} does not go with --validation-file. Keep one.")
        if request.inputs.image:
            warn(f"Ignoring {request.inputs.image}, since the pictures come from {path}.")
    return read_labelled_pictures(request.accuracy, model)


def measure_accuracy(
    session: Session, source: ValidationInputAccessor, watch: OutputWatch
) -> Accuracy:
    """Run every picture, under a progress bar."""
    scoring = Scoring(session.graph, source, watch.run)
    for _ in (bar := progress(scoring.batches, "Validating")):
        with above(bar):
            scoring.score_next_batch()
    return scoring.result()
