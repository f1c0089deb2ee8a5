"""Scores the zoo's classifiers in narrow types on labelled photographs, as they are and darkened.

    git clone https://github.com/EliSchwartz/imagenet-sample-images photos
    python -m utils.imagenet_accuracy photos resnet50 mobilenet_v3 --calibrate 32

The folder holds one photograph for each of the 1,000 classes, and its names sort in their order.
No photograph that calibrates is scored. Float's answers are cached.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from accessors.pictures import list_pictures, read_picture
from graph_examples import jobs
from graph_examples.model.description import Model
from graph_examples.model.feeding import picture_input
from graph_examples.support import cache
from graph_examples.support.digest import digest

CLASSES = 1000
BRIGHTNESS = (1.0, 0.25)


def spread(labels: Sequence[int], count: int) -> list[int]:
    """Choose `count` of the labels, evenly."""
    return [labels[index * len(labels) // count] for index in range(count)]


def percent_equal(first: Sequence[int], second: Sequence[int]) -> float:
    return 100 * float(np.equal(first, second).mean())


def best_classes(model: Model, paths: Sequence[Path], threads: int) -> list[list[int]]:
    """List the model's answer to each photograph, for each brightness."""
    answers: list[list[int]] = [[] for _ in BRIGHTNESS]
    with jobs.prepare(model, "neon", threads=threads) as session:
        for picture in map(read_picture, paths):
            for found, gain in zip(answers, BRIGHTNESS, strict=True):
                dimmed = picture.convert("RGB").point([round(v * gain) for v in range(256)] * 3)
                found.append(int(session.run(picture_input(model, [dimmed]))[0].argmax()))
    return answers


def float_classes(model: Model, paths: Sequence[Path], threads: int) -> list[list[int]]:
    key = digest(model.weights.digest, str(model.preprocessing), *map(Path.read_bytes, paths))
    if (entry := cache.load("accuracy", key)) is not None:
        return list(json.loads(bytes(entry)))
    answers = best_classes(model, paths, threads)
    cache.store("accuracy", key, json.dumps(answers).encode())
    return answers


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder")
    parser.add_argument("networks", nargs="+")
    parser.add_argument("--types", default="QASYMM8_SIGNED,F16")
    parser.add_argument("--calibrate", type=int, default=0, help="photographs; else the cat")
    parser.add_argument("--score", type=int, default=CLASSES, help="at most so many photographs")
    parser.add_argument("--min-agreement", type=float)
    parser.add_argument("--threads", type=int, default=0)
    args = parser.parse_args()
    if len(paths := list_pictures(args.folder)) != CLASSES:
        parser.error(f"{args.folder} holds {len(paths)} pictures, and not one for each class")
    calibrating = spread(range(CLASSES), args.calibrate)
    others = sorted(set(range(CLASSES)).difference(calibrating))
    labels = spread(others, min(args.score, len(others)))
    scored = [paths[label] for label in labels]
    print(f"Top-1 % of {len(labels)} photographs (and the % that are float's answer)")
    print(f"{'':32}{'As they are':>16}{'A quarter as bright':>22}  Widened")
    for network in args.networks:
        wide = jobs.load(network, weights="pretrained")
        exact = float_classes(wide, scored, args.threads)
        samples = [[picture_input(wide, [read_picture(paths[label])])] for label in calibrating]
        for data_type in ["F32", *args.types.split(",")]:
            model, answers = wide, exact
            if data_type != "F32":
                options = {"calibration": samples or None, "min_agreement": args.min_agreement}
                model = jobs.load(network, weights="pretrained", data_type=data_type, **options)
                answers = best_classes(model, scored, args.threads)
            bright, dark = (
                f"{percent_equal(ours, labels):.1f} ({percent_equal(ours, same):.1f})"
                for ours, same in zip(answers, exact, strict=True)
            )
            row = f"{network:16}{data_type:16}{bright:>16}{dark:>22}"
            print(f"{row}  {len(model.precision.widened)}", flush=True)


if __name__ == "__main__":
    main()
