"""One network in the file that each runtime reads best. Files are kept on disk between runs."""

import io
import shutil
import subprocess
import tempfile
from contextlib import redirect_stderr
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import graph_examples
from graph_examples import api
from graph_examples.support import cache as disk_cache
from graph_examples.support.digest import digest
from graph_examples.support.errors import GraphExamplesError
from graph_examples.zoo.model import DataType, Model


class PeerError(GraphExamplesError):
    """A peer is missing, cannot take the network, or gives a wrong answer."""


def kept_folder() -> Path:
    """Where exports and figures stay. It is beside the product's cache, which is trimmed."""
    folder = disk_cache.folder().with_name("graph_examples_peers")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def load_seeded(source: str, data_type: DataType | None, io_type: str | None = None) -> Model:
    """Load a model file, or a network of the zoo with seeded weights."""
    with redirect_stderr(io.StringIO()):  # Seeded weights and stock calibration each warn.
        return api.load(source, weights="random", data_type=data_type, io_type=io_type)


def exported(source: str, suffix: str, data_type: DataType, io_type: str | None = None) -> Path:
    """Export a network or a model file, unless that is done or it is such a file already."""
    given = Path(source)
    if given.is_file() and given.suffix == suffix:
        stored = load_seeded(source, None).data_type
        if stored in (data_type, "F16") and not io_type:
            return given
    origin = file_digest(given) if given.is_file() else source
    key = digest(origin, data_type, io_type or "", _exporter_digest())
    file = disk_cache.private_folder("peer-models") / f"{given.stem}-{key}{suffix}"
    if not file.exists():
        api.export(load_seeded(source, data_type, io_type), file)
    return file


def ncnn_files(onnx_file: Path) -> tuple[Path, Path]:
    """Convert with pnnx. The weights stay F32, and ncnn narrows them itself for F16."""
    found = find_spec("pnnx")  # Importing it would need PyTorch, which its program does not.
    if not found or not found.origin:
        raise PeerError("pnnx is missing. Install it: pip install --no-deps pnnx")
    key = digest(file_digest(onnx_file), version("pnnx"))
    folder = disk_cache.private_folder("peer-models")
    structure, weights = folder / f"{key}.param", folder / f"{key}.bin"
    if not (structure.exists() and weights.exists()):
        with tempfile.TemporaryDirectory(dir=kept_folder()) as scratch:
            shutil.copyfile(onnx_file, Path(scratch, "model.onnx"))
            command = [str(Path(found.origin).with_name("pnnx")), "model.onnx", "fp16=0"]
            done = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
            if done.returncode or not Path(scratch, "model.ncnn.param").exists():
                raise PeerError(f"pnnx cannot convert {onnx_file}: {done.stderr[-300:].strip()}")
            shutil.move(Path(scratch, "model.ncnn.bin"), weights)
            shutil.move(Path(scratch, "model.ncnn.param"), structure)
    return structure, weights


def file_digest(file: Path) -> str:
    return digest(file.read_bytes())


@cache
def _exporter_digest() -> str:
    """The digest of the code that shapes an export. Work on kernels leaves it alone."""
    package = Path(graph_examples.__file__).parent
    others = {"backends", "cli", "measure", "runtime", "support"}
    files = (f for f in package.rglob("*.py") if f.relative_to(package).parts[0] not in others)
    return digest(*(file.read_bytes() for file in sorted(files)))
