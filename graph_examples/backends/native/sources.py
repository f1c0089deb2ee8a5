"""The C sources of a bundle: those in `c/`, and the few lines that are generated.

In a template, NAME stands for the bundle's name, which is always a C identifier.
"""

import re
from collections.abc import Iterator
from enum import IntEnum
from functools import cache
from pathlib import Path

from accessors.pictures import MAX_IMAGE_PIXELS
from graph_examples.backends.cl import frame_kernel
from graph_examples.backends.cl.discovery import DRIVER_VARIABLES, HARMLESS_WORDS
from graph_examples.backends.cl.schedule import BufferRole
from graph_examples.backends.native import data_file
from graph_examples.backends.native.assembly import HOST_TABLE, KERNEL_TABLE
from graph_examples.backends.native.for_neon import POOL_ENTRIES
from graph_examples.backends.neon import layout
from graph_examples.frames import block
from graph_examples.frames.fitting import FRAME_ROUTINES
from graph_examples.frames.frame import COLOURS, FORMATS
from graph_examples.support import cpu
from graph_examples.support.digest import digest
from graph_examples.support.limits import MAX_THREADS
from graph_examples.support.output_kinds import WRITER
from graph_examples.support.version import __version__

SILENT_SECONDS = 30  # A board's agent ends after this much silence.
_FOLDER = Path(__file__).with_name("c")
_MOST_NAME_LETTERS = 64


def identifier(name: str) -> str:
    """Make a name that is safe in C, in a Makefile and in a shell."""
    plain = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:_MOST_NAME_LETTERS]
    return plain if plain[:1].isalpha() else f"model_{plain}".rstrip("_")


def defines(target: str) -> list[str]:
    return ["-D_GNU_SOURCE", "-DGE_OPENCL"] if target == "cl" else ["-D_GNU_SOURCE"]


def runtime(target: str, *folders: str) -> dict[str, str]:
    """Return the headers and a target's sources in these folders, by their paths in a bundle."""
    foreign = "neon" if target == "cl" else "opencl"
    paths = (path for folder in folders for path in (_FOLDER / folder).glob("*.[ch]"))
    found = sorted(path for path in paths if foreign not in path.name)
    return {
        "include/graph_bundle.h": read("graph_bundle.h"),
        "src/constants.h": f"{_constants()}#define GE_RUNTIME_ID {runtime_id():#x}u\n",
        **{f"src/{path.relative_to(_FOLDER)}": path.read_text() for path in found},
    }


def of_network(name: str, target: str, assembly: str) -> dict[str, str]:
    """The sources that name one network."""
    tables = [table if table in assembly else "NULL" for table in (KERNEL_TABLE, HOST_TABLE)]
    declaration = "".join(f"extern const ge_routine {t}[];\n" for t in tables if t != "NULL")
    templates = {
        "src/network.c": (
            f'/* Generated. */\n#include "model.h"\n\n{declaration}'
            f"const ge_network NAME_network = {{&ge_{'opencl' if target == 'cl' else 'neon'}, "
            f"{code_id(assembly):#x}u, {', '.join(tables)}}};\n"
        ),
        "src/program/bundled.c": (
            '/* Generated. */\n#include "graph_bundle.h"\n\nextern const ge_network NAME_network;\n'
            "const ge_network *const ge_bundled_network = &NAME_network;\n"
        ),
        "Makefile": read("Makefile").replace("DEFINES", " ".join(defines(target))),
    }
    return {path: named(text, name) for path, text in templates.items()}


def named(template: str, name: str) -> str:
    return template.replace("NAME_", f"{name}_")


@cache
def runtime_id() -> int:
    """Changes with the library's sources, so that data never meet a library that misreads them."""
    library = (path.read_bytes() for path in sorted(_FOLDER.glob("library/*.[ch]")))
    return int(digest(_constants(), *library)[:16], 16)


def code_id(assembly: str) -> int:
    return int(digest(assembly)[:16], 16)


def read(name: str) -> str:
    return (_FOLDER / name).read_text()


def _constants() -> str:
    """Give the C the numbers and tables that Python defines."""
    values = {
        "VERSION": f'"{__version__}"',
        "MAGIC": f'"{data_file.MAGIC.decode()}"',
        "FORMAT_VERSION": data_file.VERSION,
        "HEADER_BYTES": data_file.HEADER_BYTES,
        "MAX_THREADS": MAX_THREADS,
        "HOT_CELSIUS": cpu.HOT_CELSIUS,
        "SILENT_SECONDS": SILENT_SECONDS,
        "DRIVER_VARIABLES": ", ".join(f'"{start}"' for start in DRIVER_VARIABLES),
        "HARMLESS_WORDS": ", ".join(f'"{word}"' for word in HARMLESS_WORDS),
        "LINE_WORDS": layout.LINE_WORDS,
        "SLACK_BYTES": layout.SLACK_BYTES,
        **_members("JOB", layout.JobWord),
        **_members("THREAD", layout.ThreadWord),
        **_members("REGION", layout.Region),
        **_members("BUFFER", BufferRole),
        **{f"ENTRY_{name.upper()}": at for at, name in enumerate((*POOL_ENTRIES, "count"))},
        "FRAME_STEP": layout.FRAME_STEP,
        "HEAD_BYTES": block.HEAD_BYTES,
        **_members("WORD", block.Word),
        **{f"FRAME_{name.upper()}": at for at, name in enumerate(FRAME_ROUTINES)},
        "FRAME_FORMATS": _rows(
            ", ".join([f'"{name}"', *(f"{fact:d}" for fact in form)])
            for name, form in FORMATS.items()
        ),
        "FRAME_COLOURS": ", ".join(f'"{name}"' for name in COLOURS),
        "LEVELS_AT": block.LEVELS_AT,
        **_members("FIT", block.Fit),
        "MAX_IMAGE_PIXELS": MAX_IMAGE_PIXELS,
        "WRITER": f'"{WRITER}"',
        "FRAME_KERNEL": f'"{frame_kernel.NAME}"',
        "FRAME_GROUP": frame_kernel.GROUP,
        "TAP_WORK": frame_kernel.TAP_WORK,
        "ARM_FEATURES": _rows(
            f'"{name}", {word}, {bit}' for name, (word, bit) in cpu.ARM_FEATURE_BITS.items()
        ),
        "ARM_PARTS": _rows(
            f'{maker:#x}, {part:#x}, "{model}", {cpu.Core(0, model, None).in_order:d}'
            for maker, parts in cpu.ARM_PARTS.items()
            for part, model in parts.items()
        ),
    }
    lines = (f"#define GE_{name} {value}\n" for name, value in values.items())
    return "/* Generated from the tables of graph_examples. */\n" + "".join(lines)


def _members(prefix: str, words: type[IntEnum]) -> dict[str, int]:
    return {f"{prefix}_{name}": int(word) for name, word in words.__members__.items()}


def _rows(rows: Iterator[str]) -> str:
    return "".join(f"\\\n    {{{row}}}, " for row in rows).rstrip()
