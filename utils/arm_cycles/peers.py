"""Counts one inference of a peer's own aarch64 wheel, and keeps the count on disk."""

import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from accessors import compare
from graph_examples import jobs
from graph_examples.graph import Array
from graph_examples.model.description import DataType
from graph_examples.model.feeding import random_inputs
from graph_examples.support.digest import digest
from graph_examples.support.files import write_bytes
from utils.arm_cycles import tools
from utils.arm_cycles.rows import Row
from utils.arm_cycles.tracing import Block, format_blocks, parse_blocks, trace
from utils.peer_errors import BENCHMARK_ERROR
from utils.peer_models import (
    PeerError,
    exported,
    file_digest,
    kept_folder,
    load_seeded,
    ncnn_files,
    package_version,
    require_xnnpack,
)

AARCH64_PYTHON = Path(__file__).resolve().parent.parent / "aarch64-python"
EMULATION = {"QEMU": "qemu-aarch64", "OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": ""}
_FORMAT_VERSION = "1"
_PACKAGES = {"litert": "ai-edge-litert", "ncnn": "ncnn"}
_GLIBC_MINORS = range(17, 37)  # The emulated system is Debian 12, with glibc 2.36.


@dataclass(frozen=True)
class PeerRun:
    title: str
    blocks: list[Block]
    error: float  # The relative L2 error of its output, against ours.
    outside_xnnpack: list[str]


def run_peer(peer: str, source: str, row: Row, io_type: str | None = None) -> PeerRun:
    """Count a peer, unless this version of it has been counted on this very file."""
    file, version, converter = peer_file(peer, source, row, io_type)
    key = digest(_FORMAT_VERSION, file_digest(file), version, converter, row.core, row.data_type)
    kept = kept_folder() / f"{peer}-{key}.json"
    if not kept.exists():
        print(f"Emulating {peer} on {source}, which may take minutes.", file=sys.stderr, flush=True)
        write_bytes(kept, json.dumps(_emulate(peer, file, row.core, row.data_type)).encode())
    record = json.loads(kept.read_text())
    require_xnnpack(record["outside_xnnpack"])
    if not record["error"] <= BENCHMARK_ERROR[row.data_type]:
        raise PeerError(f"{peer}'s output is not ours (relative L2 error {record['error']:.1e}).")
    blocks = parse_blocks(record["blocks"])
    return PeerRun(f"{peer} {version}", blocks, record["error"], record["outside_xnnpack"])


def peer_file(
    peer: str, source: str, row: Row, io_type: str | None = None
) -> tuple[Path, str, str]:
    """The export that a peer is given, the peer's version, and that of its converter."""
    version = package_version(_PACKAGES[peer])
    if peer == "litert":
        return exported(source, ".tflite", row.stored_type, io_type), version, ""
    return exported(source, ".onnx", row.stored_type), version, package_version("pnnx")


def peer_command(
    module: str, peer: str, file: Path, data_type: DataType, folder: str
) -> list[str | Path]:
    """The command that emulates a module, with the arguments that `emulated_peer` describes."""
    arguments = [file] if peer == "litert" else [*ncnn_files(file), data_type]
    return [
        AARCH64_PYTHON,
        "-m",
        module,
        _aarch64_package(peer),
        folder,
        peer,
        *map(str, arguments),
    ]


def _emulate(peer: str, file: Path, core: str, data_type: DataType) -> dict[str, object]:
    model = load_seeded(str(file), None)
    inputs = random_inputs(model)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/inputs.npz", *inputs)
        command = peer_command("utils.arm_cycles.emulated_peer", peer, file, data_type, folder)
        blocks = trace(command, {"CPU": core, **EMULATION})
        *outputs, outside = _read_outputs(f"{folder}/outputs.npz")
    with jobs.prepare(model) as session:
        tensors, ours = session.graph.outputs, session.run(*inputs)
    if [output.size for output in outputs] != [output.size for output in ours]:
        raise PeerError(f"{peer}'s outputs have other sizes than ours, so it is another network.")
    errors = [
        compare(tensor.real(theirs.reshape(mine.shape)), tensor.real(mine)).relative_l2
        for tensor, theirs, mine in zip(tensors, outputs, ours, strict=True)
    ]
    return {
        "blocks": format_blocks(blocks),
        "error": float(np.max(errors)),
        "outside_xnnpack": outside.tolist(),
    }


def _read_outputs(file: str) -> list[Array]:
    with np.load(file) as arrays:
        return [*(arrays[f"arr_{number}"] for number in range(len(arrays) - 1)), arrays["outside"]]


def _aarch64_package(peer: str) -> Path:
    """Fetch the aarch64 wheel of the version that is installed here."""
    package = _PACKAGES[peer]
    folder = kept_folder() / f"aarch64-{package}-{package_version(package)}"
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=kept_folder()) as partial:
            tools.run(
                *(sys.executable, "-m", "pip", "install", "--no-deps", "--only-binary=:all:"),
                *(f"--platform=manylinux_2_{minor}_aarch64" for minor in _GLIBC_MINORS),
                *("--python-version=3.11", f"--target={partial}/site"),
                f"{package}=={package_version(package)}",
            )
            Path(partial, "site").rename(folder)
    return folder
