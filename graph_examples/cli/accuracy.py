"""A validation run: top-1 and top-5 accuracy over a list of pictures."""

from collections.abc import Sequence

import numpy as np

from accessors.picture_lists import LabelledImage
from accessors.validation import validating_line
from accessors.writers import save_arrays
from graph_examples.cli.run_request import RunRequest
from graph_examples.cli.terminal import above
from graph_examples.graph import Array
from graph_examples.jobs.accuracy import Accuracy, read_labelled_pictures, score
from graph_examples.jobs.verdict import OutputWatch
from graph_examples.model.description import Model
from graph_examples.support.errors import InputError
from graph_examples.support.notices import progress, warn
from graph_examples.support.options import option_name
from graph_examples.support.tables import format_table


def read_validation(
    request: RunRequest, model: Model, labels: Sequence[str] | None
) -> list[LabelledImage] | None:
    """Read the labelled pictures, if there are any, and refuse the flags that clash with them."""
    if path := request.accuracy.source:
        given = vars(request.inputs) | vars(request.outputs)
        source = option_name(
            "validation_file" if request.accuracy.validation_file else "validation_path"
        )
        for name in ("input", "load", "reference", "dump", "save_image"):
            if given[name]:
                raise InputError(f"{option_name(name)} does not go with {source}. Keep one.")
        if request.inputs.image:
            warn(f"Ignoring {request.inputs.image}, since the pictures come from {path}.")
    elif request.gate.min_accuracy is not None:
        raise InputError(
            "--min-accuracy has no labelled pictures to score. "
            "Give --validation-path or --validation-file."
        )
    return read_labelled_pictures(request.accuracy, model, labels)


def measure_accuracy(
    model: Model, pictures: list[LabelledImage], watch: OutputWatch, save_to: str | None
) -> Accuracy:
    """Run every picture, under a progress bar, and perhaps save a row of outputs for each."""
    kept = []
    bar = progress(range(len(pictures)), "Validating")
    steps = iter(bar)

    def show(rows: range, outputs: list[Array]) -> None:
        with above(bar):
            for row, _ in zip(rows, steps, strict=False):
                print(validating_line(row, pictures))
        if save_to:
            kept.append(outputs)

    accuracy = score(watch.run, model, pictures, show)
    next(steps, None)  # Ends the bar.
    print(accuracy.format())
    if save_to:
        save_arrays(save_to, [np.concatenate(parts) for parts in zip(*kept, strict=True)])
    return accuracy


def format_pictures(accuracy: Accuracy, labels: Sequence[str] | None) -> str:
    """Tabulate each picture's result."""

    def called(class_id: int) -> str:
        return f"{class_id} {labels[class_id].partition(',')[0]}" if labels else str(class_id)

    rows = (
        [
            one.image,
            called(one.expected),
            called(one.top[0]) if one.top else "-",
            "right" if one.correct else "top 5" if one.expected in one.top else "wrong",
        ]
        for one in accuracy.pictures
    )
    return format_table(["Picture", "Expected", "Answer", "Result"], rows, "<<<<")
