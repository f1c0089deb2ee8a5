"""Scores the zoo's classifiers in narrow types on labelled photographs, as they are and darkened.

    git clone https://github.com/EliSchwartz/imagenet-sample-images photos
    python -m utils.imagenet_accuracy photos resnet50 mobilenet_v3 --calibrate 32

The folder holds one photograph for each of the 1,000 classes, and its names sort in their order.
They are shuffled in a fixed order. The first ones are scored and the last ones calibrate, so a
larger --score only adds photographs. Float's answers are cached.
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from accessors.pictures import list_pictures, read_picture
from graph_examples import jobs
from graph_examples.graph import Array
from graph_examples.model.description import Model
from graph_examples.model.feeding import picture_input
from graph_examples.quantize.precision import is_wide
from graph_examples.support import cache
from graph_examples.support.digest import digest

CLASSES = 1000
BRIGHTNESS = (1.0, 0.25)


def percent_equal(first: Array, second: Array) -> float:
    return 100 * float(np.equal(first, second).mean())


def dimmed_inputs(model: Model, paths: Sequence[Path]) -> Iterator[Array]:
    """Yield each photograph's input at each brightness."""
    for path in paths:
        picture = read_picture(path).convert("RGB")
        for gain in BRIGHTNESS:
            yield picture_input(model, [picture.point([round(v * gain) for v in range(256)] * 3)])


def best_classes(models: Sequence[Model], paths: Sequence[Path], threads: int) -> Array:
    """Give each model's answers, by brightness and photograph. The first model is the float one."""
    key, answers = models[0].graph.fingerprint(), []
    known = json.loads(bytes(cache.load("accuracy", key) or b"{}"))
    with ExitStack() as stack:
        wide, *narrow = (
            stack.enter_context(jobs.prepare(model, "neon", threads=threads)) for model in models
        )
        for array in dimmed_inputs(models[0], paths):
            if (name := digest(array.tobytes())) not in known:
                known[name] = int(wide.run(array)[0].argmax())
            answers.append([known[name], *(session.run(array)[0].argmax() for session in narrow)])
    cache.store("accuracy", key, json.dumps(known).encode())
    return np.reshape(answers, (len(paths), len(BRIGHTNESS), len(models))).T


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder")
    parser.add_argument("networks", nargs="+")
    parser.add_argument("--types", default="QASYMM8_SIGNED,F16", help="besides F32")
    parser.add_argument("--calibrate", type=int, default=0, help="photographs; else the cat")
    parser.add_argument("--score", type=int, default=CLASSES, help="at most so many photographs")
    parser.add_argument("--min-agreement", type=float)
    parser.add_argument("--threads", type=int, default=0)
    args = parser.parse_args()
    if len(paths := list_pictures(args.folder)) != CLASSES:
        parser.error(f"{args.folder} holds {len(paths)} pictures, and not one for each class")
    order = np.random.RandomState(0).permutation(CLASSES)
    others, calibrating = np.split(order, [CLASSES - args.calibrate])
    labels = others[: args.score]
    print(f"Top-1 % of {len(labels)} photographs (and the % that are float's answer)")
    print(f"{'':36}{'As they are':>16}{'A quarter as bright':>22}  Operations in F32")
    for network in args.networks:
        models = [jobs.load(network, weights="pretrained")]
        samples = [[picture_input(models[0], [read_picture(paths[i])])] for i in calibrating]
        options = {"calibration": samples or None, "min_agreement": args.min_agreement}
        for data_type in filter(None, args.types.split(",")):
            models.append(jobs.load(network, weights="pretrained", data_type=data_type, **options))
        answers = best_classes(models, [paths[label] for label in labels], args.threads)
        for model, found in zip(models, answers, strict=True):
            bright, dark = (
                f"{percent_equal(ours, labels):.1f} ({percent_equal(ours, exact):.1f})"
                for ours, exact in zip(found, answers[0], strict=True)
            )
            wide = sum(node.flops for node in model.graph.nodes if is_wide(node))
            row = f"{network:20}{model.data_type:16}{bright:>16}{dark:>22}"
            print(f"{row}  {100 * wide / model.graph.flops:.0f} %", flush=True)


if __name__ == "__main__":
    main()
