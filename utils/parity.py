"""Run Compute Library's parity cases through the command line, and compare with its outputs.

    python -m utils.parity [--targets neon,cl,cpu,ref] [CASE ...]

A case is the recipe of a seeded --data folder, and what Compute Library computed from it. The
checkout has those with small outputs; GRAPH_EXAMPLES_SHARED can name a folder whose acl-parity/
has all of them. The exit status is 1 if any case disagrees or falls back.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from accessors.arrays import read_arrays
from accessors.pictures import read_picture

ROOT = Path(__file__).resolve().parent.parent
BUNDLED = ROOT / "data" / "acl-parity"
TARGETS = ("neon", "cl", "cpu", "ref")
RELATIVE_L2 = 1e-4
STEPS = 3


@dataclass(frozen=True)
class Verdict:
    passed: bool
    detail: str


def cases(folder: Path) -> list[str]:
    return sorted(path.name.partition(".")[0] for path in folder.glob("*.json*"))


def read_case(folder: Path, name: str) -> tuple[dict[str, Any], list[NDArray[Any]]]:
    """A case's table, and its expected outputs."""
    path = next(folder.glob(f"{name}.json*"))
    table = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return json.loads(table), read_arrays(next(folder.glob(f"{name}.np[yz]")))


def write_case(table: dict[str, Any], data: Path) -> Path:
    """Write the weights with NumPy's frozen RandomState, and return the input's path."""
    for file, spec in table["weights"].items():
        random = np.random.RandomState(zlib.crc32(file.encode()))
        low, high = spec["range"]
        values = random.uniform(low, high, tuple(spec["shape"]))
        (data / file).parent.mkdir(parents=True, exist_ok=True)
        dtype = spec.get("dtype", "float32")
        np.save(data / file, (values if dtype == "float32" else np.rint(values)).astype(dtype))
    batch, channels, height, width = table["input"]["shape"]
    cat = np.asarray(read_picture(ROOT / "data" / "cat.ppm"))
    rows = np.arange(batch * height) * cat.shape[0] // (batch * height)
    pixels = cat[rows][:, np.arange(width) * cat.shape[1] // width]
    if channels == 1:
        green = pixels[..., 1].reshape(batch, 1, height, width)
        np.save(data / "input.npy", green.astype(np.float32) / 128 - 1)
        return data / "input.npy"
    (data / "input.ppm").write_bytes(b"P6\n%d %d\n255\n" % (width, height) + pixels.tobytes())
    return data / "input.ppm"


def judge(outputs: Sequence[NDArray[Any]], expected: Sequence[NDArray[Any]]) -> Verdict:
    forms, wanted = ([(x.shape, x.dtype.name) for x in arrays] for arrays in (outputs, expected))
    if forms != wanted:
        return Verdict(False, f"gave {forms}, not {wanted}")
    if expected[0].dtype == np.uint8:
        steps = np.abs(outputs[0].astype(int) - expected[0]).max()
        same = outputs[0].argmax() == expected[0].argmax()
        detail = f"{steps} step(s), {'the same' if same else 'another'} top class"
        return Verdict(bool(steps <= STEPS and same), detail)
    pairs = zip(outputs, expected, strict=True)
    error = np.max([np.linalg.norm(a.astype(float) - b) / np.linalg.norm(b) for a, b in pairs])
    return Verdict(bool(error <= RELATIVE_L2), f"relative L2 {error:.1e}")


def check(
    table: dict[str, Any], expected: Sequence[NDArray[Any]], image: Path, target: str
) -> Verdict:
    saved = image.with_name(f"{target}.npz")
    command = [sys.executable, "-m", f"graph_examples.{table['example']}", *table["flags"]]
    command += [f"--data={image.parent}", f"--image={image}", f"--target={target}"]
    command += [f"--save-output={saved}", "--no-fallback", "--json=-"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2]
        return Verdict(False, f"exit status {done.returncode}: {last_line}")
    report = json.loads(done.stdout)
    if report["target"] != target or report["fallback_nodes"]:
        return Verdict(False, f"ran on {report['target']}, but for {report['fallback_nodes']}")
    return judge(read_arrays(saved), expected)


def main(arguments: Sequence[str] | None = None) -> int:
    shared = os.environ.get("GRAPH_EXAMPLES_SHARED")
    parser = argparse.ArgumentParser(prog="python -m utils.parity", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE", help="by default, all")
    parser.add_argument("--targets", default=",".join(TARGETS))
    parser.add_argument(
        "--folder", type=Path, default=Path(shared, "acl-parity") if shared else BUNDLED
    )
    args = parser.parse_args(arguments)
    known = cases(args.folder)
    if not known or set(args.names) - set(known):
        parser.error(f"{args.folder} has these cases: {', '.join(known) or 'none'}")
    verdicts = []
    for name in args.names or known:
        table, expected = read_case(args.folder, name)
        with tempfile.TemporaryDirectory(prefix="parity-") as data:
            image = write_case(table, Path(data))
            for target in args.targets.split(","):
                verdicts.append(verdict := check(table, expected, image, target))
                word = "agrees" if verdict.passed else "FAILS"
                print(f"{name:20} {target:5} {word:7} {verdict.detail}", flush=True)
    passed = sum(verdict.passed for verdict in verdicts)
    print(f"{passed} of {len(verdicts)} agree")
    return int(passed < len(verdicts))


if __name__ == "__main__":
    sys.exit(main())
