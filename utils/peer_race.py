"""Times several runners on one network, in alternating rounds with the others stopped."""

import multiprocessing
import os
import signal
import statistics
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from accessors import compare
from graph_examples.formats.onnx import write_onnx
from graph_examples.graph import Array, Graph
from graph_examples.model.description import DataType
from utils.peer_errors import BENCHMARK_ERROR, output_error
from utils.peer_runners import FILE_PEERS, ONNX_READERS, Contender, load_model, serve, serve_file


class RunnerError(Exception):
    """A runner died, or gave a wrong answer."""


class CrashError(RunnerError):
    """A runner's process ended."""


@dataclass
class Result:
    """`rounds` holds each round's median in ms. A runner with a `failure` has none."""

    description: str = ""
    error: float = 0.0
    failure: str | None = None
    crashed: bool = False
    rounds: list[float] = field(default_factory=list)

    def fail(self, error: Exception) -> None:
        self.failure, self.rounds = str(error), []
        self.crashed = isinstance(error, CrashError | BrokenPipeError)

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

    def __init__(self, server: Callable[..., None], *arguments: object) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=server, args=(far_end, *arguments))
        self._process.start()
        far_end.close()

    def first_outputs(self) -> tuple[str, list[Array]]:
        description, outputs = self._receive()
        return description, outputs

    def time(self, seconds: float) -> float:
        self._pipe.send(seconds)
        self._signal(signal.SIGCONT)
        return float(statistics.median(self._receive()))

    def _receive(self) -> Any:
        try:
            answer = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            raise CrashError(f"ended with status {self._process.exitcode}") from None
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
    """Race a network of the zoo. ONNX Runtime's output in F32 is the judge."""
    graph, judge = load_model(network).graph, Contender("onnxruntime", contenders[0].threads)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        batches = {1} | {c.batch for c in contenders if c.runner in ONNX_READERS}
        for batch in batches:
            write_onnx(load_model(network, batch).graph, folder / f"{batch}.onnx")
        workers = {
            c: stack.enter_context(Worker(serve, network, c, folder / f"{c.batch}.onnx"))
            for c in dict.fromkeys((judge, *contenders))
        }
        results = _results(graph, workers, contenders, rounds, seconds)
    flops = {c.batch: load_model(network, c.batch).graph.flops for c in contenders}
    return Race(network, flops, results)


def race_file(file: str, contenders: Sequence[Contender], rounds: int, seconds: float) -> Race:
    """Race a model file as it is. The output of its format's own runtime is the judge."""
    model = load_model(file)
    graph, judge = model.graph, Contender(FILE_PEERS[Path(file).suffix][0], contenders[0].threads)
    with ExitStack() as stack:
        workers = {
            c: stack.enter_context(Worker(serve_file, Path(file), c))
            for c in dict.fromkeys((judge, *contenders))
        }
        results = _results(graph, workers, contenders, rounds, seconds, model.data_type)
    return Race(file, {1: graph.flops}, results)


def _results(
    graph: Graph,
    workers: Mapping[Contender, Worker],
    contenders: Sequence[Contender],
    rounds: int,
    seconds: float,
    data_type: DataType | None = None,
) -> dict[Contender, Result]:
    """Check each contender against the first worker, then give each `seconds` of every round."""
    results, judge = {contender: Result() for contender in contenders}, next(iter(workers))
    verdict = workers[judge].first_outputs()
    for contender, result in results.items():
        try:
            answer = verdict if contender == judge else workers[contender].first_outputs()
            result.description = answer[0]
            result.error = _check(graph, data_type or contender.data_type, answer[1], verdict[1])
        except RunnerError as error:
            result.fail(error)
    take_turns([(workers[one], results[one]) for one in contenders], rounds, seconds)
    return results


def _check(
    graph: Graph, data_type: DataType, outputs: Sequence[Array], verdict: Sequence[Array]
) -> float:
    actual, expected = [], []
    for output, wanted in zip(outputs, verdict, strict=True):
        expected.append(np.resize(wanted, output.shape[:1] + wanted.shape[1:]))
        if output.size != expected[-1].size:
            raise RunnerError(f"wrong output (shape {output.shape})")
        actual.append(output.reshape(expected[-1].shape))  # ncnn keeps no axis of length 1.
    if data_type == "F32":
        error = output_error(graph, actual, expected)
    else:  # Small probabilities underflow in narrow types, so their logarithms say nothing.
        error = float(np.max([each.relative_l2 for each in map(compare, actual, expected)]))
    if not error <= BENCHMARK_ERROR[data_type]:
        raise RunnerError(f"wrong output (relative L2 error {error:.1e})")
    return error


def take_turns(runners: Sequence[tuple[Worker, Result]], rounds: int, seconds: float) -> None:
    """Time each runner that has not failed. Each round starts with another."""
    for number in range(rounds):
        shift = number % len(runners)
        for worker, result in (*runners[shift:], *runners[:shift]):
            try:
                if result.failure is None:
                    result.rounds.append(worker.time(seconds))
            except (RunnerError, BrokenPipeError) as error:
                result.fail(error)
