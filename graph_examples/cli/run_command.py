"""The `run` command, which is also what each network's module does."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace

from graph_examples.cli.legacy import RunLine, apply_legacy_arguments
from graph_examples.cli.parser import Command, Invocation
from graph_examples.cli.process import time_to_save
from graph_examples.cli.run_text import format_banner, format_ending, format_soak_so_far
from graph_examples.graph import Array
from graph_examples.jobs.accuracy import Labelled
from graph_examples.jobs.evaluation import Observer, evaluate
from graph_examples.jobs.inputs import Inputs
from graph_examples.jobs.options import NETWORK_EXTRAS, PICTURE_OPTIONS, ModelOptions, Source
from graph_examples.jobs.request import Request
from graph_examples.jobs.result import Result
from graph_examples.measure.status_line import StatusLine
from graph_examples.model.answers import Answer
from graph_examples.report.answers import format_answers, format_outputs
from graph_examples.support.notices import warn
from graph_examples.support.options import group
from graph_examples.support.tables import paragraph
from graph_examples.zoo import Network


@dataclass(frozen=True, kw_only=True)
class _NetworkLine(RunLine):
    """The request of a network's own module, which has no MODEL and no flags for model files."""

    source: Source = ""
    model: ModelOptions = group(
        ModelOptions(),
        "model",
        without=["input_shapes", "fixed_inputs", "signature", "head", *PICTURE_OPTIONS],
    )


def run(request: RunLine, invocation: Invocation) -> int:
    timing = replace(request.timing, records_machine=bool(invocation.json.json))
    with time_to_save(request.soak.asked), StatusLine() as status:
        printer = _Printer(request, invocation, status)
        try:
            result = evaluate(replace(request, timing=timing), observer=printer)
        except KeyboardInterrupt:
            if (so_far := printer.result) and so_far.timing and so_far.timing.soak:
                invocation.json.write(so_far.json())
                printer.print(format_soak_so_far(so_far))
            raise
    if invocation.json.json:
        invocation.json.write(result.json())
    print(format_ending(result, request))
    return 0 if result.passed else 1


RUN = Command(RunLine(), run, apply_legacy_arguments)


def network_command(network: Network) -> Command[RunLine]:
    """Make `run` for one network. Its help shows only the flags that the network takes."""
    foreign = [name for name in NETWORK_EXTRAS if name not in network.extra_flags]
    return replace(RUN, defaults=_NetworkLine(source=network), hidden=foreign)


class _Printer(Observer):
    """Prints the banner and the answers as they come, with the progress on a line below them."""

    result: Result | None = None

    def __init__(self, request: Request, invocation: Invocation, status: StatusLine) -> None:
        self._request, self._invocation, self._status = request, invocation, status
        self._batches = 0

    def print(self, *lines: str) -> None:
        self._status.clear()
        print(*lines, sep="\n", flush=True)

    def prepared(self, result: Result) -> None:
        self.result, self._model = result, result.model
        self.print(format_banner(self._invocation.program, self._request, result), "")

    def timed(self, result: Result) -> None:
        if result.timing and result.timing.samples_ms:
            from graph_examples.measure.machine import format_record

            self.print(paragraph(format_record(result.timing.machine)), "")
            for doubt in result.timing.warnings:
                warn(doubt)

    def answered(self, batch: Inputs, outputs: list[Array], answers: list[Answer]) -> None:
        model = self._model
        if batch.source == "random":
            self.print("This is the default input. Give --image or --input for your own.", "")
        if model.download_failed:
            self.print("No predictions are shown, since the weights are seeded.")
        elif text := format_answers(model, answers, titled=batch.is_of_folder):
            self.print(f"\n{text}" if self._batches and model.task != "detect" else text)
        else:
            self.print(format_outputs(model, outputs))
        self._batches += 1
        if batch.is_of_folder:
            self.waiting(f"Ran {batch.pictures[-1]}")

    def drawn(self, lines: Sequence[str]) -> None:
        self.print(*lines)

    def scored(self, rows: range, pictures: Labelled) -> None:
        from accessors.validation import validating_line

        self.print(*(validating_line(row, pictures) for row in rows))
        self.waiting(f"Scored {rows.stop:,} of {len(pictures):,} pictures")

    def waiting(self, text: str) -> None:
        if sys.stderr.isatty() or self._request.soak.asked:  # A log shows the rest by its lines.
            self._status.show(text)
