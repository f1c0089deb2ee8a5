"""Measures how far int8 and F16 stray from float, beside ONNX Runtime's static quantiser.

    python -m utils.quantization_accuracy    # crops of scikit-image's photographs
    python -m utils.quantization_accuracy --pictures DIR --crops 0

Every third picture calibrates, and the others are scored. The exit status is 1 if the sample cat
is misnamed, or if ONNX Runtime's int8 logits are closer to float than ours.
"""

import argparse
import importlib.util
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from accessors.pictures import list_pictures, read_picture
from graph_examples import jobs
from graph_examples.formats import write_model
from graph_examples.formats.onnx.engine import runtime
from graph_examples.graph import Array, Graph, ops
from graph_examples.model.description import Model
from graph_examples.model.feeding import picture_input
from graph_examples.support.samples import SAMPLE_IMAGE
from utils.peer_quantizer import quantize_file

# What scikit-image bundles, less its drawings and the second view of the motorcycle.
PHOTOGRAPHS = (
    *("astronaut", "brick", "camera", "coffee", "cell", "chelsea", "coins", "clock_motion"),
    *("grass", "gravel", "hubble_deep_field", "ihc", "moon", "motorcycle_left", "page", "text"),
    *("retina", "rocket"),
)
PEER_METHODS = ("MinMax", "Percentile")


@dataclass(frozen=True)
class Answers:
    logits: Array
    classes: Array  # From the final output, so that ties among 8-bit scores count against it.


def bundled_photographs() -> list[Path]:
    package = importlib.util.find_spec("skimage")
    if package is None or package.origin is None:
        sys.exit("Give --pictures, or run 'pip install --no-deps scikit-image'.")
    by_name = {path.stem: path for path in list_pictures(Path(package.origin).parent / "data")}
    return [by_name[name] for name in PHOTOGRAPHS]


def inputs_from(model: Model, paths: Sequence[Path], crops: int) -> Iterator[Array]:
    """Seeded squares of half to all of the short side; or each picture whole, for no crops."""
    rng = np.random.default_rng(0)
    for picture in map(read_picture, paths):
        if not crops:
            yield picture_input(model, [picture])
        for _ in range(crops):
            side = int(min(picture.size) * rng.uniform(0.5, 1))
            left, top = (int(rng.integers(length - side + 1)) for length in picture.size)
            yield picture_input(model, [picture.crop((left, top, left + side, top + side))])


def with_logits(graph: Graph) -> Graph:
    """The graph with what its softmax reads as one more output."""
    read = [node.inputs[0] for node in graph.nodes if isinstance(node.op, ops.Softmax)]
    return replace(graph, outputs=[graph.outputs[0], (read or graph.outputs)[-1]])


def our_answers(graph: Graph, inputs: Sequence[Array], target: str) -> Answers:
    graph = with_logits(graph)
    with jobs.prepare(graph, target, fallback=False) as session:
        scores, logits = zip(*map(session.run, inputs), strict=True)
    real = graph.outputs[1].real(np.concatenate(logits)).astype(np.float64)
    return Answers(real.reshape(len(inputs), -1), np.array([row.argmax() for row in scores]))


def peer_answers(
    graph: Graph, calibration: Sequence[Array], inputs: Sequence[Array], method: str
) -> Answers:
    """Per-channel int8 weights and uint8 activations, with batch norm folded and no softmax."""
    ort, name = runtime(), graph.inputs[0].name
    with tempfile.TemporaryDirectory() as folder:
        exact, narrow = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        write_model(replace(graph, outputs=with_logits(graph).outputs[1:]), exact)
        quantize_file(exact, narrow, calibration, method=method)
        # Unfused, so that the saturating sums of its x86 kernels without VNNI cost it nothing.
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = ort.InferenceSession(narrow, options)
    logits = np.array([session.run(None, {name: array})[0].ravel() for array in inputs])
    return Answers(logits, logits.argmax(1))


def names_the_cat(network: str, target: str) -> bool:
    """With no calibration folder, as a first run has it."""
    labels = []
    for data_type in ("F16", "QASYMM8", "QASYMM8_SIGNED"):
        model = jobs.load(network, weights="pretrained", data_type=data_type)
        (best,) = our_answers(model.graph, [jobs.preprocess(model, SAMPLE_IMAGE)], target).classes
        labels.append(model.labels[best] if model.labels else str(best))
        print(f"{network} {data_type} on {SAMPLE_IMAGE}: {labels[-1]}", flush=True)
    return set(labels) == {"Egyptian cat"}


def beats_the_peer(network: str, paths: list[Path], crops: int, target: str) -> bool:
    model = jobs.load(network, weights="pretrained")
    calibration = list(inputs_from(model, paths[::3], crops // 2 or crops))
    inputs = list(inputs_from(model, [path for i, path in enumerate(paths) if i % 3], crops))
    exact = our_answers(model.graph, inputs, target)
    print(f"\n{network}: calibrated on {len(calibration)} inputs, scored on {len(inputs)} others")
    print(f"{'':30}Logits' relative L2   Top-1 agreement   Largest gap missed")

    def score(title: str, answers: Answers) -> float:
        error = float(np.linalg.norm(answers.logits - exact.logits) / np.linalg.norm(exact.logits))
        agreed = f"{np.sum(answers.classes == exact.classes)} of {len(inputs)}"
        gap = np.max(exact.logits.max(1) - exact.logits[range(len(inputs)), answers.classes])
        print(f"{title:30}{error:19.4f}{agreed:>18}{gap:21.3f}", flush=True)
        return error

    samples = [[array] for array in calibration]
    score("F16", our_answers(jobs.convert(model, "F16", []).graph, inputs, target))
    narrow = our_answers(jobs.convert(model, "QASYMM8_SIGNED", samples).graph, inputs, target)
    ours = score("int8", narrow)
    score("int8, before the softmax", replace(narrow, classes=narrow.logits.argmax(1)))
    return ours < min(
        score(
            f"ONNX Runtime int8, {method}", peer_answers(model.graph, calibration, inputs, method)
        )
        for method in PEER_METHODS
    )


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("networks", nargs="*", default=["resnet18", "resnet50"])
    parser.add_argument("--pictures", metavar="DIR", help="by default, scikit-image's photographs")
    parser.add_argument("--crops", type=int, default=8, help="of each scored picture (8)")
    parser.add_argument("--target", default="neon")
    args = parser.parse_args()
    paths = list_pictures(args.pictures) if args.pictures else bundled_photographs()
    if len(paths) < 2:
        parser.error("it takes at least two pictures: one to calibrate on, and one to score")
    passed = [names_the_cat(network, args.target) for network in args.networks]
    passed += [beats_the_peer(network, paths, args.crops, args.target) for network in args.networks]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
