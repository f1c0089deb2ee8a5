"""A sweep as one HTML page that needs no script, no other file and no network."""

import os
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

from graph_examples.measure import plots
from graph_examples.measure.baseline import Change, changes_table
from graph_examples.measure.profile import gflops
from graph_examples.measure.sweep import Cell, Measurement, Sweep
from graph_examples.measure.tables import format_ms
from graph_examples.support.files import write_bytes

_SLOWEST_SHOWN = 5
_PAGE = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Benchmark: {title}</title>
<style>{style}</style></head>
<body><main><h1>Benchmark: {title}</h1>
{body}
</main></body></html>
"""


def write_report(
    path: str | os.PathLike[str], sweep: Sweep, changes: Sequence[Change] = ()
) -> None:
    sections = [_machine(sweep), _latency(sweep), _layers(sweep), _results(sweep)]
    if changes:
        table = _table(*changes_table(changes), bad=[change.regressed for change in changes])
        note = "A change counts once it exceeds the noise of the two runs."
        sections.insert(1, _section("Against the baseline", note, _card(table)))
    page = _PAGE.format(
        title=escape(sweep.machine["board"] or sweep.machine["cpu"]),
        style=Path(__file__).with_suffix(".css").read_text(),
        body="\n".join(sections),
    )
    write_bytes(path, page.encode(errors="replace"))


def _machine(sweep: Sweep) -> str:
    machine = sweep.machine
    records = [machine, *(cell.measured.machine for cell in sweep.cells if cell.measured)]
    heat = max(record["temperature_c"] or 0 for record in records)
    versions = {name: text for record in records for name, text in record["versions"].items()}
    facts = {
        "Processor": f"{machine['cpu']} ({machine['architecture']})",
        "Governor": machine["governor"],
        "Top clock": machine["max_clock_mhz"] and f"{machine['max_clock_mhz']:.0f} MHz",
        "Hottest": heat and f"{heat:.0f} °C",
        **{
            f"Target {cell.target}": _device(cell, cell.measured)
            for cell in sweep.cells
            if cell.measured
        },
        "Versions": ", ".join(f"{name} {text}" for name, text in versions.items()),
    }
    items = "".join(
        f"<div><dt>{escape(name)}</dt><dd>{escape(value)}</dd></div>"
        for name, value in facts.items()
        if value
    )
    timed = sum(cell.measured is not None for cell in sweep.cells)
    doubted = sum(bool(cell.warnings) for cell in sweep.cells)
    summary = f"{sweep.created}. {timed} of {len(sweep.cells)} cells gave the right output."
    if doubted:
        summary += f" {doubted} came with warnings, listed under Results."
    return _note(summary) + _card(f"<dl>{items}</dl>")


def _device(cell: Cell, measured: Measurement) -> str:
    machine = measured.machine
    caveat = "not a GPU" if cell.target == "cl" and machine["device_type"] != "gpu" else None
    return ", ".join(filter(None, (machine["device"], machine["driver"], caveat)))


def _latency(sweep: Sweep) -> str:
    cards = []
    for name, workload in {cell.workload.model: cell.workload for cell in sweep.cells}.items():
        shapes = ", ".join("×".join(map(str, shape)) for shape in workload.input_shapes)
        facts = [workload.variant, shapes, f"{workload.flops / 1e9:.3g} GFLOP"]
        facts.append(f"{workload.weights['source']} weights")
        details = escape(" · ".join(filter(None, facts)))
        plot = plots.latency_plot([cell for cell in sweep.cells if cell.workload.model == name])
        cards.append(_card(f"<h3>{escape(name)} <small>{details}</small></h3>{plot}"))
    note = "Median time of a run, with a line from min to p90. Each model has its own scale."
    return _section("Latency", note, _pair(cards))


def _results(sweep: Sweep) -> str:
    body = _card(_table(*sweep.table(), bad=[cell.measured is None for cell in sweep.cells]))
    remarks = [(cell.reason, [cell.title]) for cell in sweep.cells if cell.reason]
    remarks += sweep.warnings().items()
    if remarks:
        items = (
            f"<li>{escape(remark)} <small>{escape('; '.join(titles))}</small></li>"
            for remark, titles in remarks
        )
        body += _card(f"<h3>Failures and warnings</h3><ul>{''.join(items)}</ul>")
    note = "Each cell ran in a process of its own, and has a time only if its output was right."
    return _section("Results", note, body)


def _layers(sweep: Sweep) -> str:
    profiled = [(c, c.measured) for c in sweep.cells if c.measured and c.measured.layers]
    if not profiled:
        return ""
    keys = "".join(f'<span class="key {name}">{name}</span>' for name in plots.FAMILIES)
    cards = (
        f'<details class="card"{" open" * (number == 0)}><summary>{escape(cell.title)}</summary>'
        f"{_profile(sweep, measured)}</details>"
        for number, (cell, measured) in enumerate(profiled)
    )
    note = (
        "Point at a bar or a dot for its layer. Rates count the direct algorithm's operations, "
        "so Winograd and 8-bit layers can pass the roof."
    )
    return _section("Layers", note, f"<p>{keys}</p>{''.join(cards)}")


def _profile(sweep: Sweep, measured: Measurement) -> str:
    layers, machine = measured.layers, measured.machine
    ceiling = sweep.ceilings.get(machine["threads"]) if machine["device_type"] == "cpu" else None
    roof = "no roof was measured for this device"
    if ceiling:
        roof = (
            f"F32 peak {ceiling['gflops']:.0f} GFLOP/s, memory {ceiling['gbytes_per_s']:.0f} GB/s"
        )
    drawn = {
        "Time of each layer": plots.layer_plot(layers),
        f"Roofline <small>{roof}</small>": plots.roofline_plot(layers, ceiling),
    }
    total = sum(layer.milliseconds for layer in layers) or 1.0
    slowest = [
        [
            layer.name,
            layer.kernel,
            format_ms(layer.milliseconds),
            f"{layer.milliseconds / total:.1%}",
            f"{rate:.1f}" if (rate := gflops(layer.flops, layer.milliseconds)) else "-",
        ]
        for layer in sorted(layers, key=lambda layer: -layer.milliseconds)[:_SLOWEST_SHOWN]
    ]
    pictures = _pair(f"<div><h3>{title}</h3>{svg}</div>" for title, svg in drawn.items() if svg)
    return pictures + _table(
        ["Slowest layers", "Kernel", "ms", "Share", "GFLOP/s"], slowest, "<<>>>"
    )


def _table(
    headers: Sequence[str], rows: Sequence[Sequence[str]], align: str, bad: Sequence[bool] = ()
) -> str:
    def line(tag: str, texts: Sequence[str], flagged: bool) -> str:
        cells = (
            f'<{tag} class="{"number" * (side == ">")}">{escape(text)}</{tag}>'
            for text, side in zip(texts, align, strict=True)
        )
        return f'<tr class="{"bad" * flagged}">{"".join(cells)}</tr>'

    body = (line("td", row, bool(bad and bad[number])) for number, row in enumerate(rows))
    return f"<table>{line('th', headers, False)}{''.join(body)}</table>"


def _section(title: str, note: str, body: str) -> str:
    return f"<h2>{title}</h2>{_note(note)}{body}"


def _note(text: str) -> str:
    return f'<p class="note">{escape(text)}</p>'


def _card(body: str) -> str:
    return f'<div class="card">{body}</div>'


def _pair(parts: Iterable[str]) -> str:
    return f'<div class="pair">{"".join(parts)}</div>'
