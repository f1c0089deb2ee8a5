"""Refuses a command line whose outputs would replace its inputs, each other or a locked file."""

import mmap
import os
from argparse import Action, ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from glob import escape
from itertools import permutations, product
from pathlib import Path

from graph_examples.cli.flags import output_file, output_folder
from graph_examples.support.errors import InputError
from graph_examples.support.files import is_read_only
from graph_examples.support.samples import resolve

_TENSORS = ("*.[nN][pP][yYzZ]",)
_PACKAGE = ("*.tflite", "*.circle", "metadata/MANIFEST", "metadata/tc/*.h5")
_LAYERS = ("layers.json", "[0-9][0-9][0-9][0-9]*_*.npy")
_CHECKPOINT = ("config.json", "*.safetensors")
_GOLDENS = (
    "golden.json",
    *map("".join, product(("input", "expected"), (".h5", ".np[yz]", "_[0-9]*.npy"))),
)
# What is read from, or written to, the folder that a flag names.
_READ_IN_FOLDER = {
    "model": _PACKAGE,
    "weights": _CHECKPOINT,
    "data": ("cnn_data/**/*.npy",),
    "calibration": _TENSORS,
    "compare_with": _LAYERS,
    "positional": (*_PACKAGE, "cnn_data/**/*.npy"),
}
_WRITTEN_IN_FOLDER = {
    "run": _LAYERS,
    "golden": _GOLDENS,
    "download": _CHECKPOINT,
    "kernels": ("*.cl", "*.s"),
}
_PICTURE_FOLDERS = ("image", "calibration", "positional")


@dataclass(frozen=True)
class Use:
    """A path that a flag names, and the files that come with it: `patterns`, under `folder`."""

    flag: str
    path: str
    folder: Path = Path()
    patterns: Sequence[str] = ()
    listed: Callable[[], Iterable[str | Path]] = tuple

    def files(self) -> Iterator[Path]:
        """Its own path, and those of the others that exist."""
        yield Path(self.path)
        for pattern in self.patterns:
            yield from self.folder.glob(pattern)
        with suppress(ValueError, OSError):  # Whoever reads them will say what is wrong.
            yield from map(Path, self.listed())

    def would_write(self, path: str) -> bool:
        """Whether `path`, which need not exist, is this output, one of its files or its folder."""
        other, folder = (Path(os.path.realpath(name)) for name in (path, self.folder))
        if Path(os.path.realpath(self.path)).is_relative_to(other) and not other.is_dir():
            return True
        return any(
            other.match(pattern) and other.parents[pattern.count("/")] == folder
            for pattern in self.patterns
        )


def check_paths(command: str, parser: ArgumentParser, args: Namespace) -> None:
    reads, writes = [], []
    for action in parser._actions:
        flag, name = (action.option_strings or [str(action.metavar)])[-1], action.dest
        for path in _texts(getattr(args, name, None)):
            if _is_output(action, args):
                writes += [] if path == "-" else [_written(command, flag, name, path)]
            elif _is_input(action) and not _is_a_name(name, path):
                reads.append(_read(flag, name, path, args))
    for word in _texts(getattr(args, "positional", None)):
        if not _is_a_name("model", word):
            reads.append(_read("the argument", "positional", word, args))
    refuse_clashes(reads, writes)


def refuse_clashes(reads: Sequence[Use], writes: Sequence[Use]) -> None:
    """Files are told apart by device and inode, which sees through links and spellings."""
    writes = [use for use in writes if not _is_stream(use.path)]
    replaced: dict[tuple[int, int], tuple[Use, Path]] = {}
    for use in writes:
        for path in filter(os.path.isfile, use.files()):
            if is_read_only(path):
                raise InputError(
                    f"{use.flag} would replace {path}, which is read-only. "
                    "Choose another name, or make it writable."
                )
            first, _ = replaced.setdefault(_identity(path), (use, path))
            if first is not use:
                raise _both_write(first, use, path)
    for first, second in permutations(writes, 2):
        if first.would_write(second.path):
            raise _both_write(first, second, second.path)
    for use in reads if replaced else ():
        for path in filter(os.path.isfile, use.files()):
            if _identity(path) in replaced:
                raise _reads_it(use, *replaced[_identity(path)])
        for writer, path in replaced.values():
            if _holds_weights_of(path, use.path):
                raise _reads_it(use, writer, path)


def _both_write(first: Use, second: Use, path: str | Path) -> InputError:
    return InputError(
        f"{first.flag} and {second.flag} would both write {path}. Give each a name of its own."
    )


def _reads_it(reader: Use, writer: Use, path: Path) -> InputError:
    return InputError(
        f"{writer.flag} would replace {path}, which this command reads ({reader.flag} "
        f"{reader.path}). Write to another place."
    )


def _texts(value: object) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return [text for text in values if text and isinstance(text, str)]


def _is_output(action: Action, args: Namespace) -> bool:
    is_tuned = action.dest == "tuner_file" and args.enable_tuner
    by_type = action.type in (output_file, output_folder)
    return bool(is_tuned or by_type or action.dest in ("json", "output"))


def _is_input(action: Action) -> bool:
    by_look = any(word in str(action.metavar) for word in ("FILE", "DIR", "MODEL"))
    return by_look or action.dest in ("weights", "expected_output_filename")


def _is_a_name(name: str, text: str) -> bool:
    """A network, a target or a source of weights wins over a file that is called the same."""
    if name == "compare_with":
        from graph_examples.backends import TARGETS

        return text.lower() in (*TARGETS, "float")
    if name == "model" and os.path.exists(text):
        from graph_examples import zoo

        return text.lower() in zoo.names()
    return name == "weights" and text in ("auto", "pretrained", "random")


def _written(command: str, flag: str, name: str, path: str) -> Use:
    file = Path(path)
    if name == "save_image":  # Several pictures are numbered.
        return Use(flag, path, file.parent, [f"{escape(file.stem)}-[0-9]*{escape(file.suffix)}"])
    if name in ("output", "dump_layers") and command in _WRITTEN_IN_FOLDER:
        return Use(flag, path, file, _WRITTEN_IN_FOLDER[command])
    if name == "output" and file.suffix.lower() == ".onnx":
        return Use(flag, path, file.parent, [f"{escape(file.name)}.data"])
    return Use(flag, path, file, _PACKAGE if name == "output" else ())


def _read(flag: str, name: str, path: str, args: Namespace) -> Use:
    if name == "weights" and os.path.isfile(path):
        return Use(flag, path, Path(path).parent, ["config.json"])
    if name == "data" and not os.path.isdir(Path(path, "cnn_data")):
        return Use(flag, path, Path(path), ["**/*.npy"])
    if name == "validation_file":
        return Use(flag, path, listed=partial(_validated, path, args.validation_path or ""))
    listed = partial(_pictures, path) if name in _PICTURE_FOLDERS else tuple
    return Use(flag, path, Path(path), _READ_IN_FOLDER.get(name, ()), listed)


def _pictures(path: str) -> list[Path]:
    from accessors.pictures import list_pictures

    return list_pictures(path) if os.path.isdir(path) else [resolve(path)]


def _validated(path: str, prefix: str) -> list[str]:
    from accessors import read_validation_list

    return [str(image.path) for image in read_validation_list(path, prefix)]


def _holds_weights_of(path: Path, model: str) -> bool:
    """Whether an ONNX file names `path` as its external data. Parsing it would take far longer."""
    if not (model.lower().endswith(".onnx") and os.path.isfile(model)):
        return False
    location = os.fsencode(os.path.relpath(os.path.realpath(path), Path(model).resolve().parent))
    entry = b"\x08location\x12" + bytes([len(location) % 256]) + location
    with (
        suppress(OSError, ValueError),
        open(model, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        return content.find(entry) >= 0
    return False


def _is_stream(path: str) -> bool:
    """A device or a pipe, which is written to and never replaced."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
