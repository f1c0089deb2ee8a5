"""The speed targets. Each mode measures some, prints its times, and returns its goals."""

import math
import statistics
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from graph_examples import zoo
from graph_examples.measure.ceilings import fma_peak_gflops
from graph_examples.model.description import DataType
from graph_examples.support import cpu
from graph_examples.support.tables import format_ms
from utils import peer_processes
from utils.peer_camera import NETWORK, PEER, PREDICT, race_camera
from utils.peer_race import Race, race, race_file
from utils.peer_runners import FILE_PEERS, OURS, PEERS, Contender, load_model

HEADLINE = "resnext50"
FIVE = (HEADLINE, "resnet50", "mobilenet_v2", "squeezenet_v1_1", "vgg16")
INT8_NETWORKS = ("resnet50", "mobilenet", "mobilenet_v2", HEADLINE)
# The forms of each peer's 8-bit model. ncnn is not here, since its wheels have no quantiser.
INT8_FORMS = {"onnxruntime": ("QDQ", "QOperator"), "openvino": ("QDQ",), "litert": (None,)}
_F32_FIELD = {"onnxruntime", "openvino"}  # A float target counts only if these take part.


@dataclass(frozen=True)
class Settings:
    networks: Sequence[str] | None  # None leaves the choice to each mode.
    runners: Sequence[str]
    threads: int
    rounds: int
    seconds: float
    data_type: DataType
    batch: int
    files: Sequence[str] = ()
    picture: str | None = None

    def ours(self) -> list[str]:
        return [runner for runner in OURS if runner in self.runners]

    def peers(self) -> list[str]:
        return [runner for runner in PEERS if runner in self.runners]


@dataclass(frozen=True)
class Goal:
    """A measure that must be at most `limit`. With no limit it is only reported."""

    measure: str
    measured: float
    limit: float | None = None
    unit: str = "×"

    @property
    def met(self) -> bool:
        return self.measured <= (math.inf if self.limit is None else self.limit)

    def cells(self) -> list[str]:
        digits = 0 if self.unit == " MB" else 2
        measured = (
            "failed" if math.isnan(self.measured) else f"{self.measured:.{digits}f}{self.unit}"
        )
        if self.limit is None:
            return [self.measure, "", measured, ""]
        target = f"≤ {self.limit:.{digits}f}{self.unit}"
        return [self.measure, target, measured, "met" if self.met else "not met"]


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for row in (headers, ["---"] * len(headers), *rows):
        print("| " + " | ".join(row) + " |")
    print(flush=True)


def peers(settings: Settings) -> Iterator[Goal]:
    """The five networks on every runner."""
    base = Contender("neon", settings.threads, batch=settings.batch)
    ours = {r: replace(base, runner=r, data_type=settings.data_type) for r in settings.ours()}
    theirs = {runner: replace(base, runner=runner) for runner in settings.peers()}
    if "ncnn" in theirs and settings.data_type == "F16":
        theirs["ncnn"] = replace(theirs["ncnn"], data_type="F16")
    races = _races(settings, FIVE, [*ours.values(), *theirs.values()])
    # The targets are set for F32 at batch 1, and those on a mean for all five networks.
    standard = (settings.data_type, settings.batch) == ("F32", 1)
    whole = standard and set(races) == set(FIVE)
    if "neon" in ours and theirs:
        ratios = _ratios(races, ours["neon"], theirs.values())
        what, both = f"against {_rivals(theirs)}", _all_ran(races, _F32_FIELD)
        if HEADLINE in ratios:
            limit = 0.9 if standard and both else None
            yield Goal(f"`neon`, ResNeXt50, {what}", ratios[HEADLINE], limit)
        mean, worst = (0.9, 1.1) if whole and both else (None, None)
        yield Goal(f"`neon`, geometric mean of {len(ratios)}, {what}", _mean(ratios), mean)
        name = max(ratios, key=lambda n: math.inf if math.isnan(ratios[n]) else ratios[n])
        yield Goal(f"`neon`, the worst of them ({name})", ratios[name], worst)
    if "cl" in ours and "onnxruntime" in theirs:
        ratios = _ratios(races, ours["cl"], [theirs["onnxruntime"]])
        what = "against ONNX Runtime"
        if HEADLINE in ratios:
            yield Goal(f"`cl`, ResNeXt50, {what}", ratios[HEADLINE], 1.25 if standard else None)
        mean = 1.75 if whole else None
        yield Goal(f"`cl`, geometric mean of {len(ratios)}, {what}", _mean(ratios), mean)


def classifiers(settings: Settings) -> Iterator[Goal]:
    """The zoo's other image classifiers against ONNX Runtime."""
    floats = (n for n in zoo.names() if n not in FIVE and zoo.find(n).default_type == "F32")
    others = settings.networks or [
        model.name
        for model in map(load_model, floats)
        if model.task == "classify" and model.preprocessing
    ]
    ours, peer = (Contender(runner, settings.threads) for runner in ("neon", "onnxruntime"))
    ratios = _ratios(_races(settings, others, [ours, peer]), ours, [peer])
    what = f"geometric mean of {len(ratios)} other classifiers, against ONNX Runtime"
    yield Goal(f"`neon`, {what}", _mean(ratios), 1.0)


def avx2(settings: Settings) -> Iterator[Goal]:
    """AVX2 against AVX-512, where the processor has both."""
    if "avx512f" not in cpu.features():
        print("AVX2 against AVX-512 is not measured: this processor has no AVX-512.\n")
        return
    narrow, wide = (Contender("neon", settings.threads, isa=isa) for isa in ("avx2", "avx512"))
    for name, ratio in _ratios(
        _races(settings, [HEADLINE], [narrow, wide]), narrow, [wide]
    ).items():
        yield Goal(f"`neon`, {name}, held to AVX2, against AVX-512", ratio, 2.2)


def one_thread(settings: Settings) -> Iterator[Goal]:
    """One thread each."""
    ours, theirs = Contender("neon", 1), {r: Contender(r, 1) for r in settings.peers() or PEERS}
    races = _races(settings, [HEADLINE], [ours, *theirs.values()])
    for name, ratio in _ratios(races, ours, theirs.values()).items():
        yield Goal(f"`neon`, {name} on 1 thread, against {_rivals(theirs)}", ratio, 0.95)


def batch(settings: Settings) -> Iterator[Goal]:
    """Batch 10 against batch 1."""
    one, ten = (Contender("neon", settings.threads, batch=size) for size in (1, 10))
    for name, ratio in _ratios(_races(settings, [HEADLINE], [one, ten]), ten, [one]).items():
        yield Goal(f"`neon`, {name}, batch 10 against batch 1", ratio, 10.0)


def warm(settings: Settings) -> Iterator[Goal]:
    """A whole warm process against a bare ONNX Runtime script."""
    for name in settings.networks or ["resnet50"]:
        ours, bare, source = peer_processes.warm_start(name, settings.threads, settings.rounds)
        what = f"Warm whole process, {name} with {source} weights ({ours:.2f} s)"
        yield Goal(f"{what}, against a bare ONNX Runtime script ({bare:.2f} s)", ours / bare, 0.9)


def cold(settings: Settings) -> Iterator[Goal]:
    """Compiling with empty caches."""
    for name in settings.networks or [HEADLINE]:
        for target in settings.ours():
            seconds = peer_processes.cold_compile(name, target, settings.threads)
            limit = 3.0 if target == "neon" else 20.0
            yield Goal(f"Cold compile and first run, {name}, `{target}`", seconds, limit, " s")


def memory(settings: Settings) -> Iterator[Goal]:
    """Peak memory of a warm run, against twice the weights and 200 MB."""
    for name in settings.networks or FIVE:
        peak, weights = peer_processes.warm_memory(name, settings.threads)
        what = f"Peak memory on `neon`, warm, {name} ({weights:.0f} MB of weights)"
        yield Goal(what, peak, 2 * weights + 200, " MB")


def int8(settings: Settings) -> Iterator[Goal]:
    """8-bit against our F32, and against the fastest of LiteRT, OpenVINO and ONNX Runtime."""
    data_type: DataType = "QASYMM8" if settings.data_type == "QASYMM8" else "QASYMM8_SIGNED"
    f32, ours = Contender("neon", settings.threads), Contender("neon", settings.threads, data_type)
    field = [runner for runner in INT8_FORMS if runner in settings.runners] or list(INT8_FORMS)
    theirs = [
        Contender(runner, settings.threads, "QASYMM8_SIGNED", form=form)
        for runner in field
        for form in INT8_FORMS[runner]
    ]
    has_dot = bool(cpu.features() & {"avx512_vnni", "avx_vnni", "asimddp"})
    instruction = "sdot" if cpu.is_arm() else "VNNI"
    print(f"This processor has {instruction if has_dot else f'no {instruction}'}.")
    races = _races(settings, INT8_NETWORKS, [f32, ours, *theirs])
    to_f32, to_peer = _ratios(races, ours, [f32]), _ratios(races, ours, theirs)
    processor = f"{'with' if has_dot else 'without'} {instruction}"
    peer = 0.9 if has_dot and _all_ran(races, INT8_FORMS) else None
    for name in races:
        own = (1 / 1.8 if has_dot else 1.25) if name == "resnet50" else None
        yield Goal(f"`neon` int8, {name}, against our F32, {processor}", to_f32[name], own)
        what = f"against {_rivals(field)} in int8, {processor}"
        yield Goal(f"`neon` int8, {name}, {what}", to_peer[name], peer)


def files(settings: Settings) -> Iterator[Goal]:
    """The model files of --files: ONNX against ONNX Runtime and OpenVINO, TFLite against LiteRT."""
    ours = Contender("neon", settings.threads)
    for suffix, readers in FILE_PEERS.items():
        given = [file for file in settings.files if Path(file).suffix == suffix]
        field = [runner for runner in readers if runner in settings.runners] or list(readers[:1])
        theirs = [Contender(runner, settings.threads) for runner in field]
        if given:
            races = _races(replace(settings, networks=None), given, [ours, *theirs], race_file)
            ratios, what = _ratios(races, ours, theirs), f"against {_rivals(field)}"
            for file, ratio in ratios.items():
                yield Goal(f"`neon`, {Path(file).name}, {what}", ratio)
            if len(ratios) > 1:
                yield Goal(f"`neon`, geometric mean of {len(ratios)}, {what}", _mean(ratios))


def camera(settings: Settings) -> Iterator[Goal]:
    """An NV12 frame of --picture to boxes by each int8 YOLO of --files, against its peers."""
    if not settings.picture:
        return
    for file in settings.files:
        turns = settings.threads, settings.rounds, settings.seconds
        results, name = race_camera(file, settings.picture, *turns), Path(file).name
        print_table([name, "ms"], ([one, format_ms(own.median)] for one, own in results.items()))
        for other, limit in ((PEER, 0.7), (NETWORK, 1.15)):
            ratio = results[PREDICT].median / results[other].median
            yield Goal(f"A frame to boxes, {name}, against {other}", ratio, limit)


MODES: dict[str, Callable[[Settings], Iterator[Goal]]] = {
    mode.__name__.replace("_", "-"): mode
    for mode in (
        peers,
        classifiers,
        avx2,
        one_thread,
        batch,
        warm,
        cold,
        memory,
        int8,
        files,
        camera,
    )
}


def _races(
    settings: Settings,
    networks: Sequence[str],
    contenders: Sequence[Contender],
    racer: Callable[[str, Sequence[Contender], int, float], Race] | None = None,
) -> dict[str, Race]:
    races, threads = {}, contenders[0].threads
    peak = fma_peak_gflops(threads)
    for name in settings.networks or networks:
        print(f"Racing {name}", file=sys.stderr, flush=True)
        races[name] = (racer or race)(name, contenders, settings.rounds, settings.seconds)
        peak = max(peak, fma_peak_gflops(threads))  # A shared machine's speed comes and goes.
    first = next(iter(races.values())).results
    runners = dict.fromkeys(f"{c.runner}: {first[c].description}" for c in contenders)
    print(f"{threads} thread(s), F32 FMA peak {peak:.0f} GFLOP/s. {'; '.join(runners)}.")
    print("Median ms (fastest to slowest round), and the share of that peak.\n")
    print_table(
        ["Network", "GFLOP", *(c.label for c in contenders), "Largest relative L2 error"],
        (
            [
                Path(name).name,
                f"{one.flops[contenders[0].batch] / 1e9:.2f}",
                *(_cell(one, contender, peak) for contender in contenders),
                f"{max(result.error for result in one.results.values()):.1e}",
            ]
            for name, one in races.items()
        ),
    )
    return races


def _cell(one: Race, contender: Contender, peak: float) -> str:
    result = one.results[contender]
    if result.failure:
        is_absent = result.crashed and contender.runner in PEERS
        return f"absent: {result.failure}" if is_absent else result.failure
    share = one.flops[contender.batch] / result.median / 1e6 / peak
    spread = f"{format_ms(min(result.rounds))}–{format_ms(max(result.rounds))}"
    return f"{format_ms(result.median)} ({spread}) {share:.0%}"


def _ratios(
    races: dict[str, Race], ours: Contender, rivals: Iterable[Contender]
) -> dict[str, float]:
    """Our time over the fastest rival's, by network.

    A peer that crashed is absent. Any other failure, or having no rival left, gives NaN.
    """
    rivals, ratios = list(rivals), {}
    for name, one in races.items():
        present = (c for c in rivals if c.runner in OURS or not one.results[c].crashed)
        times = [one.results[rival].median for rival in present]
        failed = not times or any(map(math.isnan, times))
        ratios[name] = math.nan if failed else one.results[ours].median / min(times)
    return ratios


def _all_ran(races: dict[str, Race], runners: Iterable[str]) -> bool:
    """Whether each runner took part in every race. If not, a target against them is not judged."""
    return all(
        {c.runner for c, result in one.results.items() if not result.crashed}.issuperset(runners)
        for one in races.values()
    )


def _mean(ratios: dict[str, float]) -> float:
    return math.exp(statistics.fmean(map(math.log, ratios.values())))


def _rivals(runners: Iterable[str]) -> str:
    *others, last = runners
    return f"the fastest of {', '.join(others)} and {last}" if others else last
