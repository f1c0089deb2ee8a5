"""One network in the file that each runtime reads best. Files are kept on disk between runs."""

import io
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import redirect_stderr
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution, version
from pathlib import Path

import graph_examples
from graph_examples import jobs
from graph_examples.model.description import DataType, Model
from graph_examples.support import cache as disk_cache
from graph_examples.support.digest import digest
from graph_examples.support.errors import GraphExamplesError

# pnnx's wheel asks for PyTorch, which its program does not need for an ONNX file.
_INSTALL_FLAGS = {"pnnx": "--no-deps "}
_MULTIPLYING_KINDS = {
    "BATCH_MATMUL",
    "CONV_2D",
    "DEPTHWISE_CONV_2D",
    "FULLY_CONNECTED",
    "TRANSPOSE_CONV",
}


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
        return jobs.load(source, weights="random", data_type=data_type, io_type=io_type)


def exported(source: str, suffix: str, data_type: DataType, io_type: str | None = None) -> Path:
    """Export a network or a model file, unless that is done.

    A TFLite file of the right type serves as it is. An ONNX file may be too new for pnnx.
    """
    given = Path(source)
    if given.is_file() and given.suffix == suffix == ".tflite":
        stored = load_seeded(source, None).data_type
        if stored in (data_type, "F16") and not io_type:
            return given
    origin = file_digest(given) if given.is_file() else source
    key = digest(origin, data_type, io_type or "", _exporter_digest())
    file = disk_cache.private_folder("peer-models") / f"{given.stem}-{key}{suffix}"
    if not file.exists():
        jobs.export(load_seeded(source, data_type, io_type), file)
    return file


def ncnn_files(onnx_file: Path) -> tuple[Path, Path]:
    """Convert with pnnx. The weights stay F32, and ncnn narrows them itself for F16."""
    key = digest(file_digest(onnx_file), package_version("pnnx"))
    program = distribution("pnnx").locate_file("pnnx/pnnx")
    folder = disk_cache.private_folder("peer-models")
    structure, weights = folder / f"{key}.param", folder / f"{key}.bin"
    if not (structure.exists() and weights.exists()):
        with tempfile.TemporaryDirectory(dir=kept_folder()) as scratch:
            shutil.copyfile(onnx_file, Path(scratch, "model.onnx"))
            command = [str(program), "model.onnx", "fp16=0"]
            done = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
            if done.returncode or not Path(scratch, "model.ncnn.param").exists():
                raise PeerError(f"pnnx cannot convert {onnx_file}: {done.stderr[-300:].strip()}")
            shutil.move(Path(scratch, "model.ncnn.bin"), weights)
            shutil.move(Path(scratch, "model.ncnn.param"), structure)
    return structure, weights


def package_version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        cure = f"pip install {_INSTALL_FLAGS.get(package, '')}{package}"
        raise PeerError(f"{package} is missing. Install it: {cure}") from None


def require_xnnpack(kinds_outside: Sequence[str]) -> None:
    """Refuse to count LiteRT at less than its best."""
    if slow := _MULTIPLYING_KINDS.intersection(kinds_outside):
        raise PeerError(f"XNNPACK left {min(slow)} to LiteRT's slower kernels.")


def file_digest(file: Path) -> str:
    return digest(file.read_bytes())


@cache
def _exporter_digest() -> str:
    """The digest of the code that shapes an export. Work on kernels leaves it alone."""
    package = Path(graph_examples.__file__).parent
    others = {"backends", "cli", "measure", "runtime", "support"}
    files = (f for f in package.rglob("*.py") if f.relative_to(package).parts[0] not in others)
    return digest(*(file.read_bytes() for file in sorted(files)))
