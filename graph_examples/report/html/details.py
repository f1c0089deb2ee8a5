"""The sections under the matrix: soak tests, layers, every figure, and the warnings."""

from collections.abc import Iterator, Mapping

from graph_examples.measure.cell import Cell, Measurement
from graph_examples.measure.profile import gflops
from graph_examples.measure.soak import SERIES, Soak
from graph_examples.measure.sweep import Sweep
from graph_examples.report.html import plots
from graph_examples.report.html.markup import block, card, fold, section, table, text
from graph_examples.support.tables import format_ms

_SLOWEST_SHOWN = 5
_STEADY = ("min", "median", "p90", "p99", "max")


def titled_cells(sides: Mapping[str, Sweep]) -> Iterator[tuple[str, Sweep, Cell]]:
    for side, sweep in sides.items():
        for cell in sweep.cells:
            yield f"{side}: {cell.title}" if side else cell.title, sweep, cell


def soaks(sides: Mapping[str, Sweep]) -> str:
    found = [
        (title, soak)
        for title, _, cell in titled_cells(sides)
        if (soak := cell.checked and cell.checked.soak) and soak.timeline
    ]
    folds = (
        fold(f"{title}. {soak.summary()}", _soak_plots(soak), not place or bool(soak.wrong_runs))
        for place, (title, soak) in enumerate(found)
    )
    note = (
        "Every run's output was checked, and a red line marks a wrong one. The time is the median "
        "of each stretch, and the dotted line is its longest run."
    )
    return section("Soak tests", note, "".join(folds))


def _soak_plots(soak: Soak) -> str:
    drawn = [
        _figure(title, "", plots.soak_plot(soak, name, title, unit))
        for name, title, unit in SERIES
        if soak.series(name)
    ]
    lacking = "The board reports no clock and no temperature." if len(drawn) == 1 else ""
    return block("div", drawn, "pair") + text("small", lacking)


def layers(sides: Mapping[str, Sweep]) -> str:
    profiles = [
        (title, _profile(sweep, cell.measured))
        for title, sweep, cell in titled_cells(sides)
        if cell.measured and cell.measured.layers
    ]
    keys = block("p", (text("span", name, f"key {name}") for name in plots.FAMILIES))
    folds = "".join(fold(*profile, not place) for place, profile in enumerate(profiles))
    note = (
        "Point at a bar or a dot for its layer. Rates count the direct algorithm's operations, "
        "so Winograd and 8-bit layers can pass the roof."
    )
    return section("Layers", note, folds and keys + folds)


def _profile(sweep: Sweep, measured: Measurement) -> str:
    steps, machine = measured.layers, measured.machine
    ceiling = sweep.ceilings.get(machine["threads"]) if machine["device_type"] == "cpu" else None
    roof = "no roof was measured for this device"
    if ceiling:
        roof = (
            f"F32 peak {ceiling['gflops']:.0f} GFLOP/s, memory {ceiling['gbytes_per_s']:.0f} GB/s"
        )
    figures = [_figure("Time of each layer", "", plots.layer_plot(steps))]
    if roofline := plots.roofline_plot(steps, ceiling):
        figures.append(_figure("Roofline", roof, roofline))
    total = sum(layer.milliseconds for layer in steps) or 1.0
    slowest = [
        [
            layer.name,
            layer.kernel,
            format_ms(layer.milliseconds),
            f"{layer.milliseconds / total:.1%}",
            f"{rate:.1f}" if (rate := gflops(layer.flops, layer.milliseconds)) else "-",
        ]
        for layer in sorted(steps, key=lambda layer: -layer.milliseconds)[:_SLOWEST_SHOWN]
    ]
    headers = ["Slowest layers", "Kernel", "ms", "Share", "GFLOP/s"]
    return block("div", figures, "pair") + table(headers, slowest, "<<>>>")


def _figure(title: str, remark: str, svg: str) -> str:
    return block("div", [block("h3", [text("span", title), text("small", f" {remark}")]), svg])


def timings(sides: Mapping[str, Sweep]) -> str:
    rows = [
        [
            title,
            *(_ms(measured.timing_ms.get(name)) for name in _STEADY),
            *_prepare(measured),
            _ms(measured.timing_ms.get("first_run")),
            f"{cell.gflops:.1f}" if cell.gflops else "-",
            f"{measured.peak_rss_mb:.0f}",
        ]
        for title, _, cell in titled_cells(sides)
        if (measured := cell.measured)
    ]
    headers = ["Cell", "Min", "Median", "p90", "p99", "Max", "Cold prepare", "Warm prepare"]
    headers += ["First run", "GFLOP/s", "Peak MB"]
    note = (
        "In ms. A cold prepare compiles and fills the cache; a warm one is every later start. "
        "A cell that had nothing to add to the cache has no cold time."
    )
    return section("Times", note, card(table(headers, rows, "<" + ">" * 10)) if rows else "")


def _prepare(measured: Measurement) -> list[str]:
    cold, warm = measured.cold_prepare_ms, measured.warm_prepare_ms
    if cold is None and warm is None:  # An earlier release did not tell them apart.
        return ["", f"{_ms(measured.timing_ms.get('prepare'))}, or cold"]
    return [_ms(cold), _ms(warm)]


def _ms(milliseconds: float | None) -> str:
    return "-" if milliseconds is None else format_ms(milliseconds)


def remarks(sides: Mapping[str, Sweep]) -> str:
    concerned: dict[str, list[str]] = {}
    for title, _, cell in titled_cells(sides):
        for remark in filter(None, dict.fromkeys([cell.explanation, *cell.warnings])):
            concerned.setdefault(remark, []).append(title)
    items = [
        block("li", [text("span", remark), text("small", f" {'; '.join(titles)}")])
        for remark, titles in concerned.items()
    ]
    note = "Why each cell failed or was skipped, and the reasons to doubt a time."
    return section("Reasons and warnings", note, card(block("ul", items)) if items else "")
