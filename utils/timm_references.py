"""Record what timm and torchvision compute on seeded checkpoints, for the tests of our loaders.

    python -m utils.timm_references [CASE ...]

This needs torch, torchvision and timm, in an environment of their own. Each file in
data/timm-parity/ holds the recipe of a checkpoint, its config.json, and the softmax of the sample
picture. `write_checkpoint` follows a recipe with NumPy alone.
"""

import importlib
import json
import math
import sys
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

DATA = Path(__file__).resolve().parent.parent / "data"
FOLDER = DATA / "timm-parity"
# Our network for each of timm's architectures.
TIMM = {
    "mobilenetv1_100": "mobilenet",
    "mobilenetv2_100": "mobilenet_v2",
    "inception_v3": "inception_v3",
    "inception_v4": "inception_v4",
    "inception_resnet_v2": "inception_resnet_v2",
    "resnetv2_50": "resnet_v2_50",
    "vgg16": "vgg16",
    "vgg19": "vgg19",
    "resnext50_32x4d": "resnext50",
    "mobilenetv3_large_100": "mobilenet_v3",
    "convnext_tiny": "convnext",
    "mobilenetv3_small_075": "mobilenet_v3",
    "convnext_atto": "convnext",
    "deit_tiny_patch16_224": "vit",
    "vit_small_patch32_384": "vit",
    "resnet26": "resnet18",
    "resnet34": "resnet50",
    "wide_resnet50_2": "resnet50",
    "resnext101_32x4d": "resnext50",
}
# The models of torchvision's with other keys than timm's, and timm's name for their preprocessing.
TORCHVISION = {
    "torchvision_mobilenet_v2": "mobilenetv2_100",
    "torchvision_inception_v3": "inception_v3",
    "torchvision_vgg16": "vgg16",
}
NETWORKS = TIMM | {case: TIMM[twin] for case, twin in TORCHVISION.items()}
Recipe = dict[str, tuple[list[int], float, float]]  # Each tensor's shape, centre and reach.


def tensors(recipe: Recipe) -> dict[str, NDArray[Any]]:
    made: dict[str, NDArray[Any]] = {}
    for key, (shape, centre, reach) in recipe.items():
        count = math.prod(shape)
        raw = np.random.PCG64(zlib.crc32(key.encode())).random_raw(-(-count // 4))
        values = np.asarray(raw).view(np.int16)[:count] * np.float32(reach / 2**15)
        values += np.float32(centre)
        is_count = key.endswith("num_batches_tracked")
        made[key] = np.asarray(values.reshape(shape), np.int64 if is_count else np.float32)
    return made


def write_checkpoint(case: str, folder: Path) -> NDArray[Any]:
    """Fill a folder that --weights takes, and return the output that is expected of it."""
    with np.load(FOLDER / f"{case}.npz") as record:
        save_file(tensors(json.loads(record["recipe"].item())), folder / "model.safetensors")
        if case in TIMM:
            (folder / "config.json").write_bytes(record["config"].item())
        return np.asarray(record["output"])


def _recipe(shapes: dict[str, list[int]]) -> Recipe:
    recipe: Recipe = {}
    for key, shape in shapes.items():
        if key in ("cls_token", "pos_embed") or key.endswith("gamma"):
            recipe[key] = shape, 0, 0.5
        elif len(shape) > 1:
            recipe[key] = shape, 0, round(math.sqrt(5.5 / math.prod(shape[1:])), 5)
        else:
            recipe[key] = shape, float(key.endswith(("weight", "running_var"))), 0.2
    return recipe


def record(case: str) -> None:
    from PIL import Image

    timm, torch, torchvision = map(importlib.import_module, ("timm", "torch", "torchvision"))
    architecture = TORCHVISION.get(case, case)
    settings = timm.get_pretrained_cfg(architecture).to_dict()
    with torch.device("meta"):  # Nothing is initialised, since everything is replaced.
        if case in TIMM:
            model = timm.create_model(case)
        else:
            quiet = {"init_weights": False} if "inception" in case else {}
            model = torchvision.models.get_model(case.removeprefix("torchvision_"), **quiet)
    transform = timm.data.create_transform(**timm.data.resolve_data_config(settings))
    picture = transform(Image.open(DATA / "cat.ppm"))[None]
    recipe = _recipe({key: list(value.shape) for key, value in model.state_dict().items()})

    def logits() -> Any:
        state = {key: torch.from_numpy(value) for key, value in tensors(recipe).items()}
        model.load_state_dict(state, assign=True)
        with torch.no_grad():
            return model.eval()(picture)

    # A softmax that is flat or saturated would hide errors, so the classifier is rescaled.
    classifier = [key for key, (shape, _, _) in recipe.items() if len(shape) > 1][-1]
    shape, centre, reach = recipe[classifier]
    recipe[classifier] = shape, centre, float(f"{2 * reach / float(logits().std()):.3g}")
    keys = "input_size", "crop_pct", "crop_mode", "interpolation", "mean", "std", "tag"
    config = {"architecture": architecture, "pretrained_cfg": {key: settings[key] for key in keys}}
    np.savez_compressed(
        FOLDER / f"{case}.npz",
        recipe=json.dumps(recipe).encode(),
        config=json.dumps(config).encode(),
        output=logits().softmax(-1).numpy(),
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or NETWORKS:
        record(name)
        print(name, flush=True)
