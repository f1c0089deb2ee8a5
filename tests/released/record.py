"""Records a release: its public interface, and one small file of each format that it stores.

Run it in an empty folder, with a checkout of the release first on PYTHONPATH. The files that are
kept beside it are never made again: each release has a folder, named after its commit.
"""

import inspect
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

import accessors
import graph_examples as ge
from graph_examples import layers
from graph_examples.cli.dispatch import COMMANDS, build_parser

COMMAND_LINES = """
run tiny.onnx --target=ref --input=x.npy --save-output=y.npy --dump-layers=layers
run tiny.onnx --input=x.npy --reference=y.npy --compare-with=ref --profile --json=run.json
benchmark tiny.onnx --targets=cpu --threads=1 --iterations=3 --json=benchmark.json
golden tiny.onnx --input=x.npy -o golden
run tiny.onnx --target=cl --no-fallback --enable-tuner --tuner-mode=rapid --tuner-file=tuner.json
export tiny.onnx -o tiny.tflite
export tiny.onnx -o tiny.nnpkg
quantize tiny.onnx -o int8.tflite
golden int8.tflite -o golden-int8
export tiny.onnx --mean=100 --deviation=2,3,4 --crop=0.9 -o described.onnx
export described.onnx --type=QASYMM8 --io-type=QASYMM8 -o described.tflite
run described.onnx --target=ref --image=cat.ppm --save-output=cat.npy
run described.tflite --target=ref --image=cat.ppm --save-output=cat-int8.npy
golden described.onnx --type=QASYMM8_SIGNED --input=x.npy -o golden-calibrated
benchmark --suite=suite.toml --json=suite.json
bundle described.onnx -o bundle
"""
SUITE = """version = 1
board = "Bench"
targets = ["neon"]
iterations = 3

[[models]]
model = "tiny.onnx"
name = "paced"
mean = 127.5
deviation = [127.5, 127.5, 127.5]
rate = 100
max-ms = { neon = 5000 }
"""


def values(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def network():
    return (
        ge.Stream("tiny")
        << layers.InputLayer((1, 3, 6, 6))
        << layers.ConvolutionLayer(4, 3, weights=values(4, 3, 3, 3) / 500, bias=values(4))
        << layers.ActivationLayer("relu")
        << layers.PoolingLayer("max", 2, stride=2)
        << layers.FullyConnectedLayer(5, weights=values(5, 16) / 4, bias=values(5))
        << layers.SoftmaxLayer()
        << layers.OutputLayer()
    )


def parameters(member):
    """Each parameter's name and kind, and its default if that is a plain value."""
    try:
        found = inspect.signature(member).parameters.values()
    except (TypeError, ValueError):
        return []
    plain = str | int | float | tuple | None
    return [
        f"{p.name} {p.kind.name}" + f" {p.default!r}" * isinstance(p.default, plain) for p in found
    ]


def interface():
    names = {}
    for package in (ge, layers, accessors):
        for name in package.__all__:
            member, title = getattr(package, name), f"{package.__name__}:{name}"
            names[title] = parameters(member)
            if inspect.isclass(member) and not issubclass(member, Exception):
                for part in (part for part in dir(member) if not part.startswith("_")):
                    is_method = inspect.isfunction(getattr(member, part))
                    names[f"{title}.{part}"] = parameters(getattr(member, part)) * is_method
    flags = {name: " ".join(build_parser().commands[name].flags()) for name in COMMANDS}
    return {"names": {name: "; ".join(found) for name, found in names.items()}, "flags": flags}


if __name__ == "__main__":
    Path("interface.json").write_text(json.dumps(interface(), indent=1) + "\n")
    Path("suite.toml").write_text(SUITE)
    ge.export(network(), "tiny.onnx")
    np.save("x.npy", 100 * np.abs(values(1, 3, 6, 6)))
    for line in COMMAND_LINES.strip().splitlines():
        subprocess.run([sys.executable, "-m", "graph_examples", *line.split()], check=True)
