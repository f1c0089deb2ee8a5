"""One line of the table: a network's estimate on ours and on each of a row's peers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from graph_examples import jobs
from graph_examples.check import Arithmetic, Expectation
from graph_examples.graph import Array
from graph_examples.model.description import Model
from graph_examples.model.feeding import random_inputs
from utils.arm_cycles import report
from utils.arm_cycles.ours import run_ours
from utils.arm_cycles.peers import run_peer
from utils.arm_cycles.pricing import estimate
from utils.arm_cycles.report import millions
from utils.arm_cycles.rows import Row
from utils.arm_cycles.tools import CORES
from utils.peer_models import exported, load_seeded

HEADERS = ("Row", "Network", "Ours", "Peers", "Ratio", "Target", "Result", "Checks")


@dataclass(frozen=True)
class Settings:
    peers: bool = True
    check: bool = False
    direct: bool = False
    io_type: str | None = None
    report_folder: Path | None = None


@dataclass(frozen=True)
class Comparison:
    row: str
    network: str
    cycles: float
    peer_cycles: dict[str, float]
    limit: float | None = None
    is_wrong: bool = False
    checks: Sequence[str] = ()

    @property
    def ratio(self) -> float | None:
        """Our cycles over the best peer's."""
        return self.cycles / min(self.peer_cycles.values()) if self.peer_cycles else None

    @property
    def failed(self) -> bool:
        return self.is_wrong or bool(self.ratio and self.limit and self.ratio > self.limit)

    def cells(self) -> list[str]:
        result = ("not met" if self.failed else "met") if self.ratio and self.limit else ""
        return [
            self.row,
            self.network,
            millions(self.cycles),
            ", ".join(f"{millions(cycles)} ({peer})" for peer, cycles in self.peer_cycles.items()),
            f"{self.ratio:.3f}" if self.ratio else "",
            f"≤ {self.limit:.2f}" if self.ratio and self.limit else "",
            "wrong output" if self.is_wrong else result,
            "; ".join(self.checks),
        ]


def compare(source: str, row: Row, settings: Settings) -> Comparison:
    core, io_type = CORES[row.core], settings.io_type if row.data_type.startswith("Q") else None
    if settings.direct:
        model = load_seeded(source, row.data_type, io_type)
    else:
        model = load_seeded(
            str(exported(source, ".tflite", row.stored_type, io_type)), row.data_type
        )
    inputs = random_inputs(model)
    run = run_ours(model.graph, core, inputs, fast_math=row.fast_math, multiply=settings.check)
    ours, stem = estimate(run.blocks, core), f"{row.name}-{Path(source).stem}"
    if settings.report_folder:
        report.write_ours(settings.report_folder / stem, run, ours)
    checks, mismatch = [], None
    if run.outputs is not None:
        mismatch = _mismatch(model, inputs, run.outputs, fast_math=row.fast_math)
        checks.append(mismatch or "ours matches ref")
    peer_cycles = {}
    for peer in row.peers if settings.peers else ():
        counted = run_peer(peer, source, row, io_type)
        theirs = estimate(counted.blocks, core)
        peer_cycles[counted.title] = theirs.cycles
        checks.append(f"{peer} is {counted.error:.0e} from ours")
        if counted.outside_xnnpack:
            checks.append(f"{', '.join(counted.outside_xnnpack)} outside XNNPACK")
        if settings.report_folder:
            report.write_peer(settings.report_folder / f"{stem}-{peer}", theirs)
    limit = None if io_type else row.limits.get(source)
    name = Path(source).name
    return Comparison(row.name, name, ours.cycles, peer_cycles, limit, bool(mismatch), checks)


def _mismatch(
    model: Model, inputs: Sequence[Array], outputs: Sequence[Array], *, fast_math: bool
) -> str | None:
    arithmetic = Arithmetic.on("neon", model.data_type == "F16", fast_math)
    with jobs.prepare(model, "ref") as session:
        return Expectation(session.graph, inputs, arithmetic).judge(outputs).reason
