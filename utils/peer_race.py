"""Times several runners on one network, in alternating rounds with the others stopped."""

import multiprocessing
import os
import signal
import statistics
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from accessors import compare
from graph_examples.formats.onnx import write_onnx
from graph_examples.graph import Array, Graph
from graph_examples.measure.tolerance import BENCHMARK_ERROR, output_error
from utils.peer_runners import ONNX_READERS, Contender, load_model, serve


class RunnerError(Exception):
    """A runner died, or gave a wrong answer."""


@dataclass
class Result:
    """`rounds` holds each round's median in ms. A runner with a `failure` has none."""

    description: str = ""
    error: float = 0.0
    failure: str | None = None
    rounds: list[float] = field(default_factory=list)

    @property
    def median(self) -> float:
        """NaN after a failure, so that no target that needs this time is met."""
        return statistics.median(self.rounds) if self.rounds else float("nan")


@dataclass(frozen=True)
class Race:
    network: str
    flops: dict[int, int]  # By batch size.
    results: dict[Contender, Result]


class Worker:
    """A runner's process, which is stopped between requests so that none of its threads spin."""

    def __init__(self, network: str, contender: Contender, onnx_file: Path) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=serve, args=(far_end, network, contender, onnx_file))
        self._process.start()
        far_end.close()

    def first_output(self) -> tuple[str, Array]:
        description, output = self._receive()
        return description, output

    def time(self, seconds: float) -> float:
        self._pipe.send(seconds)
        self._signal(signal.SIGCONT)
        return float(statistics.median(self._receive()))

    def _receive(self) -> Any:
        try:
            answer = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            raise RunnerError(f"ended with status {self._process.exitcode}") from None
        self._signal(signal.SIGSTOP)
        return answer

    def _signal(self, number: int) -> None:
        assert self._process.pid
        os.kill(self._process.pid, number)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.join()


def race(network: str, contenders: Sequence[Contender], rounds: int, seconds: float) -> Race:
    """Check each contender's output, then give each `seconds` of every round."""
    graph, judge = load_model(network).graph, Contender("onnxruntime", contenders[0].threads)
    results = {contender: Result() for contender in contenders}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        batches = {1} | {c.batch for c in contenders if c.runner in ONNX_READERS}
        for batch in batches:
            write_onnx(load_model(network, batch).graph, folder / f"{batch}.onnx")
        workers = {
            c: stack.enter_context(Worker(network, c, folder / f"{c.batch}.onnx"))
            for c in dict.fromkeys((judge, *contenders))
        }
        verdict = workers[judge].first_output()
        for contender, result in results.items():
            try:
                answer = verdict if contender == judge else workers[contender].first_output()
                result.description = answer[0]
                result.error = _check(graph, contender, answer[1], verdict[1])
            except RunnerError as error:
                result.failure = str(error)
        for number in range(rounds):
            shift = number % len(contenders)
            for contender in (*contenders[shift:], *contenders[:shift]):
                _time(workers[contender], results[contender], seconds)
    flops = {c.batch: load_model(network, c.batch).graph.flops for c in contenders}
    return Race(network, flops, results)


def _check(graph: Graph, contender: Contender, output: Array, expected: Array) -> float:
    expected = np.resize(expected, (len(output), *expected.shape[1:]))
    if output.size != expected.size:
        raise RunnerError(f"wrong output (shape {output.shape})")
    output = output.reshape(expected.shape)  # ncnn keeps no axis of length 1.
    if contender.data_type == "F32":
        error = output_error(graph, [output], [expected])
    else:  # Small probabilities underflow in narrow types, so their logarithms say nothing.
        error = compare(output, expected).relative_l2
    if not error <= BENCHMARK_ERROR[contender.data_type]:
        raise RunnerError(f"wrong output (relative L2 error {error:.1e})")
    return error


def _time(worker: Worker, result: Result, seconds: float) -> None:
    if result.failure is None:
        try:
            result.rounds.append(worker.time(seconds))
        except (RunnerError, BrokenPipeError) as error:
            result.failure, result.rounds = str(error), []
