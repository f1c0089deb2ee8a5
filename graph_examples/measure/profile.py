"""Where the time of a run goes: layer by layer, as a table or as a Chrome trace."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, replace

from graph_examples.graph import Array
from graph_examples.measure.phases import summarize
from graph_examples.runtime import LayerTime, Session
from graph_examples.support.files import write_bytes
from graph_examples.support.tables import format_table

_FIGURES = ("ms", "%", "GFLOP/s")


def profile_layers(session: Session, inputs: Sequence[Array], runs: int = 3) -> list[LayerTime]:
    """Each step's median time over several runs."""
    profiles = [session.profile(*inputs) for _ in range(runs)]
    return [
        replace(step[0], milliseconds=summarize([row.milliseconds for row in step])["median"])
        for step in zip(*profiles, strict=True)
    ]


def gflops(flops: int, milliseconds: float) -> float | None:
    """The rate in the direct algorithm's operations, where any were done."""
    return flops / milliseconds / 1e6 if flops and milliseconds > 0 else None


def profile_json(rows: Sequence[LayerTime]) -> list[dict[str, object]]:
    return [asdict(row) | {"gflops": gflops(row.flops, row.milliseconds)} for row in rows]


def format_profile(rows: Sequence[LayerTime]) -> str:
    """Tabulate the layers in running order, and then their sums by kind, the slowest first."""
    total = sum(row.milliseconds for row in rows)

    def figures(part: Sequence[LayerTime]) -> list[str]:
        milliseconds = sum(row.milliseconds for row in part)
        rate = gflops(sum(row.flops for row in part), milliseconds)
        share = f"{100 * milliseconds / total:.1f}" if total else ""
        return [f"{milliseconds:.3f}", share, f"{rate:.1f}" if rate else ""]

    # The target is worth its width only where layers went to several.
    is_split = len({row.target for row in rows}) > 1
    names = ["Layer", "Target"] if is_split else ["Layer"]
    lines = [[*(row.name, row.target)[: len(names)], *figures([row]), row.kernel] for row in rows]
    layers = format_table([*names, *_FIGURES, "Kernel"], lines, "<" * len(names) + ">>><")
    kinds: dict[str, list[LayerTime]] = {}
    for row in rows:
        kinds.setdefault(row.kind, []).append(row)
    ranked = sorted(kinds.items(), key=lambda kind: -sum(row.milliseconds for row in kind[1]))
    sums = [[kind, str(len(part)), *figures(part)] for kind, part in [*ranked, ("Total", rows)]]
    return f"{layers}\n\n{format_table(['Kind', 'Layers', *_FIGURES], sums, '<>>>>')}"


def write_chrome_trace(path: str | os.PathLike[str], rows: Sequence[LayerTime]) -> None:
    """The steps end to end, on one track for each target, for Perfetto or chrome://tracing."""
    tracks = {target: n for n, target in enumerate(dict.fromkeys(row.target for row in rows), 1)}
    events: list[dict[str, object]] = [
        {"ph": "M", "name": "thread_name", "pid": 1, "tid": track, "args": {"name": target}}
        for target, track in tracks.items()
    ]
    start = 0.0
    for row in rows:
        details = {"kernel": row.kernel, "gflops": gflops(row.flops, row.milliseconds)}
        span = {"ts": start, "dur": 1e3 * row.milliseconds, "pid": 1, "tid": tracks[row.target]}
        events.append({"ph": "X", "name": row.name, "cat": row.kind, **span, "args": details})
        start += 1e3 * row.milliseconds
    write_bytes(path, json.dumps({"displayTimeUnit": "ms", "traceEvents": events}).encode())
