"""The pieces of the page. An argument called `body` is HTML, and any other is plain text."""

from collections.abc import Iterable, Sequence
from html import escape


def text(tag: str, content: str, style: str = "") -> str:
    return block(tag, escape(content), style)


def block(tag: str, body: str | Iterable[str], style: str = "") -> str:
    attribute = f' class="{style}"' if style else ""
    return f"<{tag}{attribute}>{''.join(body)}</{tag}>"


def section(title: str, note: str, body: str) -> str:
    return text("h2", title) + text("p", note, "note") + body if body else ""


def card(body: str | Iterable[str]) -> str:
    return block("div", body, "card")


def fold(title: str, body: str, is_open: bool) -> str:
    state = " open" if is_open else ""
    return f'<details class="card"{state}>{text("summary", title)}{body}</details>'


def table(
    headers: Sequence[str], rows: Sequence[Sequence[str]], align: str, styles: Sequence[str] = ()
) -> str:
    """Make a table. `align` holds "<" or ">" for each column, and `styles` a class for each row."""

    def line(tag: str, texts: Sequence[str], style: str = "") -> str:
        pairs = zip(texts, align, strict=True)
        cells = (text(tag, one, "number" if side == ">" else "") for one, side in pairs)
        return block("tr", cells, style)

    styled = zip(rows, styles or [""] * len(rows), strict=True)
    return block("table", [line("th", headers), *(line("td", *row) for row in styled)])
