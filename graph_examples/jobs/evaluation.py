"""Runs, checks and times one model on one target: for `run`, for a sweep's cell and for Python."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, cast

import numpy as np

from graph_examples import check
from graph_examples.graph import Array
from graph_examples.jobs.accuracy import Labelled, score
from graph_examples.jobs.inputs import Inputs, blaming_size
from graph_examples.jobs.loading import find_narrowing_fault
from graph_examples.jobs.options import Source
from graph_examples.jobs.paths import request_from_keywords
from graph_examples.jobs.request import FLOAT, Request
from graph_examples.jobs.result import Result
from graph_examples.jobs.run_files import RunFiles
from graph_examples.jobs.running import open_session
from graph_examples.jobs.self_check import SelfCheck
from graph_examples.measure.phases import Phases
from graph_examples.measure.timing import Timer
from graph_examples.model.answers import Answer, read_answers
from graph_examples.model.description import Model
from graph_examples.model.feeding import in_input_order
from graph_examples.runtime import Session
from graph_examples.support import cache
from graph_examples.support.errors import InputError, TargetError


class Observer:
    """Follows an evaluation as it goes. Each method does nothing unless it is overridden."""

    def prepared(self, result: Result) -> None:
        """The model is compiled, and has not run yet."""

    def timed(self, result: Result) -> None:
        """The timed runs are over, or Ctrl-C has cut them short."""

    def answered(self, batch: Inputs, outputs: list[Array], answers: list[Answer]) -> None:
        """One batch of the input has run."""

    def drawn(self, lines: Sequence[str]) -> None:
        """Pictures of the last answers are saved."""

    def scored(self, rows: range, pictures: Labelled) -> None:
        """These of the labelled pictures have run."""

    def waiting(self, text: str) -> None:
        """A long step has come this far."""


def evaluate(
    request: Request | Source,
    target: str = "neon",
    *,
    observer: Observer | None = None,
    **options: Any,
) -> Result:
    """Run a model, check it and time it, as the `run` command does. It prints nothing.

    Give a `Model`, or whatever `load` takes, with the command's flags as keywords.
    """
    if not isinstance(request, Request):
        request = request_from_keywords(Request(source=request), target=target, **options)
    elif options:
        raise InputError("A Request holds all its options, so it takes no keywords.")
    phases, where = Phases(), request.where
    with phases.phase("load"):
        files = RunFiles(request)
    where.warn_of_ignored(request.checks.other_target)
    stores = cache.stores()
    with phases.phase("prepare"):
        session = open_session(files.model, where.target, where.session)
    with session:
        evaluation = _Evaluation(request, files, session, phases, observer or Observer())
        evaluation.result.compiled = cache.stores() > stores
        return evaluation.carry_out()


class _Evaluation:
    """The steps that need a session. Each fills its part of `result`."""

    def __init__(
        self,
        request: Request,
        files: RunFiles,
        session: Session,
        phases: Phases,
        observer: Observer,
    ) -> None:
        self._request, self._files, self._session = request, files, session
        self._phases, self._observer = phases, observer
        self._model, self._arrays = files.model, files.inputs.arrays
        self._limits = request.checks.atol, request.checks.rtol
        self._self_check = SelfCheck(self._model, session, self._arrays, *self._limits)
        self._shapes_seen = {files.inputs.picture_shape} if files.inputs.pictures else set()
        self.result = Result(
            model=self._model,
            session=session,
            input_source=files.inputs.source,
            min_accuracy=request.checks.min_accuracy,
        )

    def carry_out(self) -> Result:
        self._observer.prepared(self.result)
        self._time()  # First, so that no check adds to its time or its memory.
        self._watch(self._arrays, self.result.outputs)
        gathered = self._score() if self._files.labelled else self._answer()
        self._save(gathered)
        self._profile()
        self._compare_with_reference(gathered)
        self._compare_layers()
        self._compare_with_float()
        # A reference, like the layers, shows only the first run of a model that keeps state.
        if self._session.keeps_state or not self.result.match or self.result.match.weak:
            self._check_itself()
        self.result.finished = True
        if not self.result.passed:
            self._self_check.withdraw()
        return self.result

    def _time(self) -> None:
        asked, soak, result = self._request.timing, self._request.soak, self.result
        timer = Timer(self._phases, self._session, self._arrays)
        timer.warm_up(asked.warmup)
        result.outputs = timer.outputs
        if soak.asked:
            self._check_itself()  # What starts wrong needs no soak.
        is_judged = result.check and not result.check.weak
        try:
            if not result.check or result.check.passed:
                fault_in = self._self_check.fault_in if is_judged else None
                timer.time(asked.iterations, soak, self._observer.waiting, fault_in)
                # On a board the link would be timed too.
                is_local, inputs = not self._session.on_board, self._files.inputs
                has_frames = self._request.inputs.frame and inputs.pictures
                if is_local and has_frames and asked.iterations and not soak.asked:
                    timer.time_predictions(asked.iterations, *inputs.to_predict(self._model))
        finally:
            result.outputs = timer.outputs
            result.check = self._self_check.first_failure or result.check
            if asked.records_machine or self._phases.samples:
                result.timing = timer.result()
            result.costs = self._phases.costs()
            self._observer.timed(result)
        if asked.csv:
            self._phases.write_csv(asked.csv, self._model.name, self._session.target)

    def _run(self, *inputs: Array) -> list[Array]:
        outputs = self._session.run_from_reset(*inputs)
        self._watch(inputs, outputs)
        return outputs

    def _run_at_own_size(self, batch: Inputs) -> tuple[Model, list[Array]]:
        """Run a picture, and check the code for its size if that has not been checked."""
        with blaming_size(batch.pictures[0]):
            session = self._session.fitting(*batch.arrays)
        model, checks = replace(self._model, graph=session.source), self._request.checks
        outputs, shape = self._run(*batch.arrays), batch.picture_shape
        if checks.check and shape not in self._shapes_seen and not self.result.fault:
            self._shapes_seen.add(shape)
            self_check = SelfCheck(model, session, batch.arrays, *self._limits)
            if not (checks.trusts_earlier and self_check.earlier_pass()):
                self._observer.waiting("Checking the output against another target")
                if not (verdict := self_check.judge(outputs)).passed:
                    self.result.check = verdict
        return model, outputs

    def _watch(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        """Keep the first NaN or unexplained infinity as the run's fault."""
        is_finite = all(np.isfinite(array).all() for array in outputs if array.dtype.kind == "f")
        if not (is_finite or self.result.fault):
            session = self._session.fitting(*inputs)
            model = replace(self._model, graph=session.source)
            self.result.fault = check.find_non_finite(model, session, inputs, outputs)

    def _answer(self) -> list[Array]:
        """Read each batch's answers. Returns the outputs: of a folder, a row for each picture."""
        model, inputs, wanted = self._model, self._files.inputs, self._request.outputs
        outputs, is_folder = self.result.outputs, len(inputs.pictures) > 1
        kept: list[list[Array]] = []
        for number, batch in enumerate(inputs.batches(model)):
            if number and inputs.own_sizes:
                model, outputs = self._run_at_own_size(batch)
            elif number:
                outputs = self._run(*batch.arrays)
            answers = []
            if not model.download_failed:
                answers = read_answers(
                    model, outputs, batch.pictures, rows=batch.rows, min_score=wanted.min_score
                )
            self._observer.answered(batch, outputs, answers)
            if wanted.save_image:
                from graph_examples.report.answers import save_drawings

                drawn = len(self.result.answers)
                lines = save_drawings(model, answers, wanted.save_image, drawn, is_folder)
                self._observer.drawn(lines)
            # A folder's masks and pictures would fill the memory.
            self.result.answers += [replace(a, pixels=None) for a in answers] if number else answers
            if is_folder and (wanted.save_output or self._files.reference):
                kept.append([array[: len(batch.pictures)] for array in outputs])
        return _joined(kept) if is_folder else outputs

    def _score(self) -> list[Array]:
        """Measure the accuracy. Returns each picture's row of outputs, if they are to be saved."""
        model, pictures, kept = self._model, self._files.labelled or [], []

        def run(array: Array) -> list[Array]:
            return self._run(*in_input_order(model.graph, [array], self._files.beside_labelled))

        def note(rows: range, outputs: list[Array]) -> None:
            self._observer.scored(rows, pictures)
            if self._request.outputs.save_output:
                kept.append(outputs)

        if model.task == "detect":
            from graph_examples.jobs.box_accuracy import score_boxes

            least = self._request.outputs.min_score
            self.result.accuracy = score_boxes(run, model, cast(Any, pictures), note, least)
        else:
            self.result.accuracy = score(run, model, cast(Any, pictures), note)
        return _joined(kept)

    def _save(self, gathered: list[Array]) -> None:
        wanted, session = self._request.outputs, self._session
        if wanted.save_output:
            from accessors.writers import save_arrays

            save_arrays(wanted.save_output, gathered)
        if wanted.dump:
            from graph_examples.formats.hdf5 import write_tensors

            write_tensors(wanted.dump, session.graph.outputs, self.result.outputs, named=False)
        if wanted.dump_layers:
            check.dump_layers(session, wanted.dump_layers, *self._arrays, force=self._request.force)

    def _profile(self) -> None:
        asked = self._request.timing
        if not (asked.profile or asked.trace):
            return
        from graph_examples.measure.profile import profile_layers, write_chrome_trace

        self.result.profile = profile_layers(self._session, self._arrays)
        if asked.trace:
            write_chrome_trace(asked.trace, self.result.profile)

    def _compare_with_reference(self, gathered: list[Array]) -> None:
        checks, files = self._request.checks, self._files
        if files.reference:
            self.result.match = check.expect(
                self._session,
                self._arrays,
                reference=files.reference,
                atol=checks.atol,
                rtol=checks.rtol,
                more=(batch.arrays for batch in islice(files.inputs.batches(self._model), 1, None)),
            ).judge(gathered)

    def _compare_layers(self) -> None:
        checks, session = self._request.checks, self._session
        limits = {"atol": checks.atol, "rtol": checks.rtol}
        if saved := self._files.layers:
            self.result.layers = check.compare_layers(session, saved, *self._arrays, **limits)
        elif target := checks.other_target:
            options = self._request.where.session.to_compare_on(target)
            with open_session(self._model, target, options) as other:
                if other.target != target and not other.fallback_nodes:
                    raise TargetError(f"Cannot compare with {target}: {other.target} took over.")
                self.result.layers = check.compare_layers(session, other, *self._arrays, **limits)

    def _compare_with_float(self) -> None:
        """Find out whether a narrow type has killed the model, and say what 8 bits have cost."""
        model, checks, result = self._model, self._request.checks, self.result
        if checks.compare_with == FLOAT or (model.calibration and model.data_type != "F16"):
            from graph_examples.quantize.comparison import compare_with_float

            if model.calibration and model.data_type != "F16":
                result.quantization = compare_with_float(model)
            if checks.compare_with == FLOAT:
                arrays, session = self._arrays, self._session
                result.against_float = compare_with_float(model, *arrays, session=session)
        # A folder of layers is for boards on which `ref` is too slow.
        is_asked = isinstance(checks.compare_with, str) or not checks.trusts_earlier
        if not result.fault and (is_asked or (checks.check and not self._files.layers)):
            result.fault = find_narrowing_fault(model, self._files.inputs if is_asked else None)

    def _check_itself(self) -> None:
        checks, result = self._request.checks, self.result
        is_compared = result.layers and not result.layers.weak and not self._session.keeps_state
        if not checks.check or is_compared or result.fault:
            return
        if checks.trusts_earlier and not self._request.soak.asked:
            result.earlier_check = self._self_check.earlier_pass()
        if not (result.earlier_check or result.check):
            self._observer.waiting("Checking the output against another target")
            result.check = self._self_check.judge(result.outputs)


def _joined(batches: Sequence[Sequence[Array]]) -> list[Array]:
    return [np.concatenate(parts) for parts in zip(*batches, strict=True)]
