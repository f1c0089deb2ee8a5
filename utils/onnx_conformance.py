"""Runs ONNX's own test cases through the importer, and fails if any answer is wrong.

    pip download --no-deps onnx==1.22.0
    python -m utils.onnx_conformance onnx-1.22.0-*.whl --target=neon

Later wheels leave the cases out. Each case runs twice: as it is, and with every input but the
first made a constant, which is how real models give weights and shapes.
"""

import argparse
import contextlib
import io
import re
import sys
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx

from graph_examples.backends.base import Options
from graph_examples.formats.onnx import read_onnx
from graph_examples.formats.onnx.engine import OrtError, OrtSession
from graph_examples.formats.onnx.protos import numpy_type
from graph_examples.formats.onnx.read.importer import CONVERTERS
from graph_examples.graph import Array, ops
from graph_examples.runtime import Session
from graph_examples.support.errors import GraphExamplesError

_CASE_FILE = re.compile(
    r"onnx/backend/test/data/((?:node|pytorch-\w+)/\w+)/(?:test_data_set_0/)?(\w+\.(?:pb|onnx))"
)
OURS = "passes on our kernels"
FALLS_BACK = "passes through cpu"
AS_RUNTIME = "through cpu, and ONNX Runtime alone differs from the case too"
REFUSED_BY_BOTH = "refused, as ONNX Runtime refuses it"
NOT_PLAIN = "not run: an input or output is no tensor of plain numbers"
WRONG = "WRONG"
REFUSED = "REFUSED, though ONNX Runtime runs it"


def cases(wheel: Path) -> Iterator[tuple[str, onnx.ModelProto, dict[str, bytes]]]:
    """Each case's name, its model, and its data files by name."""
    with zipfile.ZipFile(wheel) as archive:
        found: dict[str, dict[str, bytes]] = {}
        for name in archive.namelist():
            if match := _CASE_FILE.fullmatch(name):
                found.setdefault(match[1], {})[match[2]] = archive.read(name)
    for name, files in sorted(found.items()):
        yield name, onnx.load_model_from_string(files["model.onnx"]), files


def arrays(files: dict[str, bytes], role: str) -> list[Array]:
    count = sum(name.startswith(role) for name in files)
    tensors = (onnx.load_tensor_from_string(files[f"{role}_{i}.pb"]) for i in range(count))
    return [onnx.numpy_helper.to_array(tensor) for tensor in tensors]


def agree(actual: Sequence[Array], expected: Sequence[Array]) -> bool:
    """Within the cases' own relative tolerance; integers exactly."""

    def close(ours: Array, theirs: Array) -> bool:
        if ours.dtype.kind != "f":
            return np.array_equal(ours, theirs)
        rtol, atol = (4e-3, 1e-3) if ours.dtype == np.float16 else (1e-3, 1e-5)
        return np.allclose(ours, theirs, rtol, atol, equal_nan=True)

    pairs = zip(actual, expected, strict=True)
    return all((a.shape, a.dtype) == (b.shape, b.dtype) and close(a, b) for a, b in pairs)


def runtime_alone(model: onnx.ModelProto, feed: Sequence[Array]) -> list[Array] | None:
    try:
        return OrtSession(model, {}).run(*feed)
    except OrtError:
        return None


def judge(model: onnx.ModelProto, feed: list[Array], expected: list[Array], target: str) -> str:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
        onnx.save(model, path := Path(folder, "case.onnx"))
        try:
            graph = read_onnx(
                path,
                {v.name: a.shape for v, a in zip(model.graph.input, feed, strict=True) if a.size},
            )
            with Session(graph, target, Options(threads=1)) as session:
                actual = session.run(*feed)
        except GraphExamplesError:
            return REFUSED_BY_BOTH if runtime_alone(model, feed) is None else REFUSED
    opaque = any(isinstance(node.op, ops.Opaque) for node in graph.nodes)
    if agree(actual, expected):
        return FALLS_BACK if opaque or session.fallback_nodes else OURS
    theirs = runtime_alone(model, feed) if opaque else None
    return AS_RUNTIME if theirs is not None and not agree(theirs, expected) else WRONG


def with_constants(model: onnx.ModelProto, feed: list[Array], kept: int) -> onnx.ModelProto:
    """Keep the first `kept` inputs, and store the rest in the model."""
    frozen = onnx.ModelProto()
    frozen.CopyFrom(model)
    frozen.ir_version = max(model.ir_version, 4)
    for value, array in zip(model.graph.input[kept:], feed[kept:], strict=False):
        frozen.graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
    del frozen.graph.input[kept:]
    return frozen


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--target", default="neon")
    parser.add_argument("--all", action="store_true", help="also operators that we do not convert")
    parser.add_argument("--verbose", action="store_true", help="name each case that is not ours")
    args = parser.parse_args()
    counts: dict[str, Counter[str]] = {"as given": Counter(), "constants": Counter()}
    for name, model, files in cases(args.wheel):
        if not (args.all or all(node.op_type in CONVERTERS for node in model.graph.node)):
            continue
        ends = (*model.graph.input, *model.graph.output)
        plain = all(numpy_type(value.type.tensor_type.elem_type) is not None for value in ends)
        for column, counter in counts.items():
            verdict = NOT_PLAIN
            if plain:
                feed = arrays(files, "input")
                kept = len(feed) if column == "as given" else min(len(feed), 1)
                frozen = with_constants(model, feed, kept)
                verdict = judge(frozen, feed[:kept], arrays(files, "output"), args.target)
            counter[verdict] += 1
            if verdict in (WRONG, REFUSED) or (args.verbose and verdict != OURS):
                print(f"{name} ({column}): {verdict}")
    print(f"{counts['as given'].total()} cases on {args.target}\nas given  constants")
    for verdict in (OURS, FALLS_BACK, AS_RUNTIME, REFUSED_BY_BOTH, NOT_PLAIN, REFUSED, WRONG):
        print(f"{counts['as given'][verdict]:8} {counts['constants'][verdict]:10}  {verdict}")
    return int(any(counter[WRONG] or counter[REFUSED] for counter in counts.values()))


if __name__ == "__main__":
    sys.exit(main())
