"""Keeps an earlier command's results from passing for those of one that did not finish."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from graph_examples.support.errors import GraphExamplesError
from graph_examples.support.files import write_bytes
from graph_examples.support.version import JSON_VERSION

_UNFINISHED = "The command did not finish."


@contextmanager
def withdrawn_verdicts(command: str, words: Sequence[str]) -> Iterator[None]:
    """Mark the earlier results that a command line is to replace as not passed, before it starts.

    So they are right however it ends, even by a power cut. An error then adds its message.
    """
    stale = list(_earlier_results(command, words))
    marked = {}
    for path, flag in stale:
        with suppress(GraphExamplesError, OSError):  # The check of the outputs will say why.
            marked[path] = _unfinished(command, flag, path, _UNFINISHED)
            write_bytes(path, marked[path])
    try:
        yield
    except GraphExamplesError as error:
        for path, flag in stale:
            with suppress(GraphExamplesError, OSError):
                if Path(path).read_bytes() == marked.get(path):
                    write_bytes(path, _unfinished(command, flag, path, str(error)))
        raise


def _earlier_results(command: str, words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each file of results that exists, and its flag, but none that is named twice.

    It reads the bare words, since a command line that cannot be parsed must leave no pass either.
    """
    parts = [
        part for word in words for part in (word.split("=", 1) if word[:2] == "--" else [word])
    ]
    flags = [part.lower() for part in parts]
    if {"-h", "--help", "--version"} & set(flags):
        return
    kinds = {"--json": f"{command} --json"}
    if command in ("benchmark", "report"):
        kinds |= {"--junit": "junit", "--html": "html"}
    places = {flag: place + 1 for place, flag in enumerate(flags[:-1]) if flag in kinds}
    for flag, place in places.items():
        if not os.path.isfile(path := parts[place]):
            continue
        from graph_examples.support.output_kinds import FILE_KINDS
        from graph_examples.support.outputs import is_of_kind

        others = (part for part, before in zip(parts, ["", *flags], strict=False) if before != flag)
        is_input = any(os.path.exists(one) and os.path.samefile(one, path) for one in others)
        if kinds[flag] in FILE_KINDS and is_of_kind(path, kinds[flag]) and not is_input:
            yield path, flag


def _unfinished(command: str, flag: str, path: str, reason: str) -> bytes:
    if flag == "--junit":
        from graph_examples.report.junit import unfinished_junit

        return unfinished_junit(command, reason)
    if flag == "--html":
        from graph_examples.report.html.page import unfinished_page

        return unfinished_page(command, reason)
    result = {"version": JSON_VERSION, "command": command}
    if command == "benchmark":  # Its cells may have taken a night to measure.
        with suppress(ValueError):
            result |= json.loads(Path(path).read_bytes())
    result |= {"passed": False, "error": reason}
    return json.dumps(result, indent=1).encode() + b"\n"
