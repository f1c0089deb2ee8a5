"""Builds a model's bundle for a board, runs it there, and brings back its times and outputs."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graph_examples.backends.base import Device, Options
from graph_examples.bundle.building import PROGRAM, BundleBuilder
from graph_examples.bundle.golden_file import Golden, arithmetic_of
from graph_examples.check.tolerance import Arithmetic
from graph_examples.graph import Array, Graph, Tensor
from graph_examples.measure.machine import Record
from graph_examples.measure.phases import Costs
from graph_examples.model.description import Model
from graph_examples.remote.board import Board, run_program
from graph_examples.runtime import LayerTime, Session
from graph_examples.runtime.partition import is_post_processing
from graph_examples.support.errors import TargetError

_OUTPUTS = "outputs.npz"


@dataclass(frozen=True, kw_only=True)
class BoardRun:
    """What a board made of one input, and what `ref` made of it. Every time is the board's own."""

    graph: Graph
    outputs: list[Array]
    expected: list[Array]
    arithmetic: Arithmetic
    device: Device
    machine: Record
    costs: Costs
    profile: list[LayerTime] | None

    @property
    def may_reorder(self) -> bool:
        """Whether an output holds indices, or boxes in the order of their scores."""
        has_indices = any(not (t.is_float or t.quantization) for t in self.graph.outputs)
        return has_indices or any(map(is_post_processing, self.graph.nodes))


def run_on_board(
    board: Board,
    model: Model,
    inputs: Sequence[Array],
    target: str,
    options: Options,
    *,
    warmup: int = 0,
    iterations: int = 0,
    profile: bool = False,
) -> BoardRun:
    """Run a model on a board. Its detection post-processing, if it has any, runs here."""
    compiler = board.compiler(target, options)
    builder = BundleBuilder(model, compiler)
    with Session(builder.division.bundled, "ref") as session:
        golden = Golden(inputs, session.run(*inputs))
    flags = {
        "threads": compiler.options.threads,
        "device": compiler.options.device if target == "cl" else None,
        "warmup": warmup,
        "iterations": iterations,
        "profile": profile,
    }
    words = [f"./{PROGRAM}", "--bundle=.", "--tethered", "--json=-", f"--save-output={_OUTPUTS}"]
    words += [f"--{name}={value}" for name, value in flags.items() if value]
    with board.workspace.staged(builder.runnable(golden)) as stage:
        report = run_program(board.workspace, stage, words, timeout=None)
        if report["fault"] and report["fault"]["kind"] == "damaged":
            board.workspace.clear()
            raise TargetError(
                f"A file has changed on {board.address}, and has been removed. Run again, and if "
                "this repeats, check the board's storage."
            )
        saved = board.workspace.connection.fetch(f"{stage}/{_OUTPUTS}")
    if saved.status:
        raise TargetError(f"Cannot fetch the outputs from {board.address}: {saved.complaint}.")
    with np.load(io.BytesIO(saved.output)) as archive:
        outputs = list(archive.values())
    machine = report["machine"]
    return BoardRun(
        graph=model.graph if builder.division.left.nodes else builder.graph,
        outputs=_finished(builder, outputs),
        expected=_finished(builder, golden.outputs),
        arithmetic=replace(arithmetic_of(compiler), against_ref=False),
        device=Device(
            machine["device"],
            machine["device_type"],
            machine["threads"],
            machine["driver"] or "",
            compiler.native_half,
        ),
        machine=machine,
        costs=Costs(
            *(report[key] for key in ("timing_ms", "samples_ms", "memory_mb", "peak_rss_mb"))
        ),
        profile=report["profile"] and [*map(_layer_time, report["profile"])],
    )


def _layer_time(row: dict[str, Any]) -> LayerTime:
    """Read a row of a profile, in which the C has written null for an empty text."""
    texts: dict[str, Any] = {key: row[key] or "" for key in ("name", "kind", "target", "kernel")}
    return LayerTime(**texts, **{key: row[key] for key in ("milliseconds", "flops", "bytes_moved")})


def _finished(builder: BundleBuilder, outputs: Sequence[Array]) -> list[Array]:
    """Turn a bundle's outputs into the model's."""
    division = builder.division
    if not division.left.nodes:
        return list(outputs)
    values: dict[Tensor, Array] = dict(zip(division.bundled.outputs, outputs, strict=True))
    with Session(division.left, "ref") as session:
        return session.run(*(values[tensor] for tensor in division.left.inputs))
