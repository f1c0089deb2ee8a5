"""Compares each detector's answers with those of its makers' own pipeline, on real exports.

Run it in an environment that has ultralytics, transformers and onnxruntime:

    python utils/check_heads.py street.jpg exports --python=.venv/bin/python [NAME...]

It exports each network once into the folder. Only DETR's weights are pretrained; the others are
seeded, and scaled so that some of that picture's boxes pass, so give each picture its own folder.
A NAME may also be a file that Ultralytics exported, or with --yolov5 one of YOLOv5's.
The exit status is 1 if a box is a pixel off, or a score 0.01.
Masks agree closely only if the letterbox's bars are a multiple of 4 pixels.
"""

import argparse
import importlib
import json
import subprocess
import sys
import types
from collections.abc import Callable
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

Found = list[dict[str, Any]]
Case = Callable[[argparse.Namespace, Path], tuple[Found, list[str]]]  # Their answers, our flags.
PIXELS, SCORE, MASK_OVERLAP = 1.0, 0.01, 0.95
IMAGENET = ["--mean=123.675,116.28,103.53", "--deviation=58.395,57.12,57.375"]
cv2, torch, runtime = map(importlib.import_module, ("cv2", "torch", "onnxruntime"))


def theirs(name: str, checkout: Path | None = None) -> Any:
    """Import a module of the makers', from their repository if one is given."""
    sys.path[:0] = [str(checkout)] if checkout else []
    return importlib.import_module(name)


def rows(boxes: Any, scores: Any, ids: Any) -> Found:
    found = zip(*(np.asarray(part).tolist() for part in (boxes, scores, ids)), strict=True)
    return [{"box": box, "score": score, "id": int(id)} for box, score, id in found]


def enliven(network: Any, args: argparse.Namespace, last: list[Any], top: float = 1) -> Any:
    """Normalise a seeded network on the picture, and let its last layers' rare peaks pass."""
    side = args.side * (2 if hasattr(network, "config") else 1)  # As Hugging Face's are exported.
    fit = theirs("ultralytics.data.augment").LetterBox(
        (side, side), scale_fill="DETR" in type(network).__name__.upper(), center=top == 1
    )
    pixels = fit(image=cv2.imread(str(args.picture)))
    batch = torch.from_numpy(pixels).permute(2, 0, 1)[None] * (top / 255)
    batch = batch.flip(1) if top == 1 else batch  # Only YOLOX takes raw pixels, and those are BGR.

    def standardise(layer: Any, _: Any, output: Any) -> Any:
        centred = output - output.mean()
        is_last = layer in last
        gain = (1.5 if is_last else 0.3) / centred.std().clamp(min=1e-9)
        shift = -(centred * gain).flatten().topk(8).values[-1] if is_last else 0
        layer.weight *= gain
        if layer.bias is not None:
            layer.bias.sub_(output.mean()).mul_(gain).add_(shift)
        return centred * gain + shift if layer.bias is not None else output * gain

    layers = [one for one in network.modules() if isinstance(one, torch.nn.BatchNorm2d)] + last
    hooks = [layer.register_forward_hook(standardise) for layer in layers]
    with torch.no_grad():
        network.eval()(batch)
    for hook in hooks:
        hook.remove()
    return network


def export(network: Any, path: Path, side: int) -> None:
    torch.onnx.export(network, torch.zeros(1, 3, side, side), path, dynamo=False, opset_version=17)


def run_onnx(path: Path, pixels: Any) -> Any:
    session = runtime.InferenceSession(path)
    return session.run(None, {session.get_inputs()[0].name: np.float32(pixels)})


def make_litert_exact() -> None:
    """Give LiteRT its reference kernels, and have Ultralytics round an 8-bit input, not cut it."""
    litert = theirs("ai_edge_litert.interpreter")
    kernels = litert.OpResolverType.BUILTIN_REF
    litert.Interpreter = partial(litert.Interpreter, experimental_op_resolver_type=kernels)
    backend = theirs("ultralytics.nn.backends.litert").LiteRTBackend
    forward = backend.forward

    def nudged(self: Any, x: Any) -> Any:
        scale, zero_point = self.input_details[0]["quantization"]
        return forward(self, x + (x + scale * zero_point).sign() * scale / 4)

    backend.forward = nudged


def seeded_ultralytics(name: str, args: argparse.Namespace) -> Any:
    torch.manual_seed(0)
    model = getattr(theirs("ultralytics"), "RTDETR" if "detr" in name else "YOLO")(f"{name}.yaml")
    fresh = type(model.model)(model.model.yaml, nc=args.classes, verbose=False)
    fresh.args, fresh.task, model.model = model.model.args, model.model.task, fresh
    head = model.model.model[-1]
    branches = (*getattr(head, "cv3", ()), *getattr(head, "one2one_cv3", ()))
    last = [branch[-1] for branch in branches] or [head.dec_score_head[-1]]
    enliven(model.model, args, last)
    return model


def ultralytics(
    name: str, args: argparse.Namespace, path: Path, **how: Any
) -> tuple[Found, list[str]]:
    if not path.exists():
        model = seeded_ultralytics(name, args)
        model.model.pt_path = str(path.with_suffix(".pt"))
        model.export(format="onnx", imgsz=args.side, **how)
    model = getattr(theirs("ultralytics"), "RTDETR" if "detr" in name else "YOLO")(str(path))
    (result,) = model.predict(str(args.picture), verbose=False)
    if (turned := result.obb) is not None:
        centres, sizes, angles = np.split(np.asarray(turned.xywhr), [2, 4], axis=1)
        found = rows(np.hstack([centres - sizes / 2, centres + sizes / 2]), turned.conf, turned.cls)
        return [
            one | {"angle": float(angle)} for one, (angle,) in zip(found, angles, strict=True)
        ], []
    found = rows(result.boxes.xyxy, result.boxes.conf, result.boxes.cls)
    if result.keypoints is not None:
        for one, points in zip(found, result.keypoints.data.tolist(), strict=True):
            one["keypoints"] = points
    if result.masks is not None:  # Only on request are they in the picture's own pixels.
        (large,) = model.predict(str(args.picture), verbose=False, retina_masks=True)
        masks = dict(zip(large.boxes.conf.tolist(), np.asarray(large.masks.data), strict=True))
        for one in found:
            mask = masks.get(one["score"], np.zeros(large.orig_shape))  # It drops empty ones.
            runs = [len([*run]) for _, run in groupby([0, *mask.ravel("F").tolist()])]
            one["mask"] = {"size": mask.shape, "counts": [runs[0] - 1, *runs[1:]]}
    return found, []


def hugging_face(name: str, args: argparse.Namespace, path: Path) -> tuple[Found, list[str]]:
    library, size = theirs("transformers"), {"width": 2 * args.side, "height": 2 * args.side}
    is_detr = name == "detr"
    processor = (library.DetrImageProcessorPil if is_detr else library.RTDetrImageProcessorPil)(
        size=size
    )
    if not path.exists():
        if is_detr:
            network = library.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
        else:
            torch.manual_seed(0)
            config = library.RTDetrConfig(
                num_labels=args.classes, decoder_layers=1, initializer_range=0.05
            )
            network = library.RTDetrForObjectDetection(config)
            enliven(network, args, [network.model.decoder.class_embed[-1]])
        whole = network.forward
        network.forward = lambda x: (lambda y: (y.logits, y.pred_boxes))(whole(x))
        export(network.eval(), path, 2 * args.side)
    picture = theirs("PIL.Image").open(args.picture).convert("RGB")
    logits, boxes = map(torch.from_numpy, run_onnx(path, processor(picture)["pixel_values"]))
    outputs = types.SimpleNamespace(logits=logits, pred_boxes=boxes)
    (found,) = processor.post_process_object_detection(outputs, target_sizes=[picture.size[::-1]])
    flags = [f"--head={name}", *(IMAGENET if is_detr else ["--deviation=255"])]
    return rows(found["boxes"], found["scores"], found["labels"]), flags


def yolox(args: argparse.Namespace, path: Path) -> tuple[Found, list[str]]:
    """Follow its demo for ONNX Runtime."""
    tools = theirs("yolox.utils", args.yolox)
    if not path.exists():
        torch.manual_seed(0)
        recipe = theirs("yolox.exp").get_exp(None, "yolox-nano")
        recipe.num_classes = args.classes
        network = recipe.get_model()
        network.head.decode_in_inference = False
        enliven(network, args, [*network.head.cls_preds], top=255)
        for layer in network.head.obj_preds:
            layer.bias.data.fill_(2)
        export(network, path, args.side)
    picture = cv2.imread(str(args.picture))
    pixels, ratio = theirs("yolox.data.data_augment").preproc(picture, (args.side, args.side))
    (table,) = tools.demo_postprocess(run_onnx(path, pixels[None])[0], (args.side, args.side))
    boxes = np.hstack([table[:, :2] - table[:, 2:4] / 2, table[:, :2] + table[:, 2:4] / 2]) / ratio
    kept = tools.multiclass_nms(boxes, table[:, 4:5] * table[:, 5:], nms_thr=0.45, score_thr=0.1)
    kept = kept[kept[:, 4] >= 0.3]
    flags = ["--head=yolox", "--letterbox", "--deviation=1", "--channel-order=BGR"]
    return rows(kept[:, :4], kept[:, 4], kept[:, 5]), flags


def yolov5(args: argparse.Namespace, path: Path) -> tuple[Found, list[str]]:
    """Follow its detect.py, for a TFLite file."""
    tools, picture = theirs("utils.general", args.yolov5), cv2.imread(str(args.picture))
    engine = theirs("ai_edge_litert.interpreter").Interpreter(str(path))
    engine.allocate_tensors()
    (given,), (made,) = engine.get_input_details(), engine.get_output_details()
    size = given["shape"][1:3].tolist()
    pixels = theirs("utils.augmentations").letterbox(picture, size, auto=False)[0][None, ..., ::-1]
    scale, zero = given["quantization"]
    values = pixels.astype(np.float32) / 255
    if scale:
        values = np.rint(values / scale + zero) if args.exact else values / scale + zero
    engine.set_tensor(given["index"], values.astype(given["dtype"]))
    engine.invoke()
    scale, zero = made["quantization"]
    table = (engine.get_tensor(made["index"]).astype(np.float32) - zero) * (scale or 1)
    table[..., :4] *= size[::-1] * 2
    (kept,) = tools.non_max_suppression(torch.from_numpy(table), max_det=1000)
    boxes = tools.scale_boxes(size, kept[:, :4], picture.shape)
    return rows(boxes, kept[:, 4], kept[:, 5]), ["--task=detect", "--letterbox", "--deviation=255"]


def rockchip(name: str, args: argparse.Namespace, path: Path) -> tuple[Found, list[str]]:
    """Cut the head as their exporters do, and decode it with their model zoo."""
    demo = theirs(f"examples.{name}.python.{name}", args.rockchip)
    demo.IMG_SIZE, demo.CLASSES = (args.side, args.side), range(args.classes)
    if not path.exists():
        network = seeded_ultralytics("yolov8n", args).model
        head = network.model[-1]

        def split(level: int, x: Any) -> list[Any]:
            sides, scores = head.cv2[level](x), head.cv3[level](x).sigmoid()
            if name in ("yolov5", "yolox"):
                cell = torch.cat([(sides[:, :5] * 2).sigmoid(), scores], 1)
                return [
                    cell
                    if name == "yolox"
                    else torch.cat([cell, cell.roll(1, 2), cell.roll(1, 3)], 1)
                ]
            return [sides, scores, scores.sum(1, True).clamp(0, 1)][: 2 if name == "yolov10" else 3]

        head.forward = lambda maps: [y for level, x in enumerate(maps) for y in split(level, x)]
        export(network, path, args.side)
    helper, picture = (
        theirs("py_utils.coco_utils").COCO_test_helper(True),
        cv2.imread(str(args.picture)),
    )
    boxed = helper.letter_box(picture, (args.side, args.side), pad_color=(114,) * 3)
    outputs = run_onnx(path, boxed[None, ..., ::-1].transpose(0, 3, 1, 2) / 255)
    anchors = [[10, 13, 16, 30, 33, 23], [30, 61, 62, 45, 59, 119], [116, 90, 156, 198, 373, 326]]
    decode = demo.post_process_yolov10 if name == "yolov10" else demo.post_process
    boxes, ids, scores = decode(outputs, *[np.reshape(anchors, (3, 3, 2))] * (name == "yolov5"))
    head_name = "end2end" if name == "yolov10" else name
    return rows(helper.get_real_box(boxes), scores, ids), [
        f"--head={head_name}",
        "--letterbox",
        "--deviation=255",
    ]


FORMS = ("", "-seg", "-pose", "-obb")
CASES: dict[str, Case] = {
    "yolov8n": partial(ultralytics, "yolov8n"),
    **{f"yolo11n{form}": partial(ultralytics, f"yolo11n{form}") for form in FORMS},
    "yolo11n-nms": partial(ultralytics, "yolo11n", nms=True),
    "yolov10n": partial(ultralytics, "yolov10n", nms=False),
    **{f"yolo26n{form}": partial(ultralytics, f"yolo26n{form}", nms=False) for form in FORMS},
    "rtdetr-l": partial(ultralytics, "rtdetr-l"),
    **{f"hf-{name}": partial(hugging_face, name) for name in ("detr", "rtdetr")},
    "yolox": yolox,
    **{f"rockchip-{n}": partial(rockchip, n) for n in ("yolov5", "yolov8", "yolov10", "yolox")},
}


def differences(ours: Found, wanted: Found, size: tuple[int, int]) -> tuple[float, float, float]:
    """Give the largest errors in pixels and in scores, and the masks' overlap."""
    pixels = score = 0.0
    shared = either = 1
    for one in wanted:
        box = one["box"] if "angle" in one else np.clip(one["box"], 0, size * 2)
        distances = [
            (
                np.abs(np.subtract(other["box"], box)).max(),
                abs(other["score"] - one["score"]),
                place,
            )
            for place, other in enumerate(ours)
            if other["id"] == one["id"]
        ]
        if not distances:
            return np.inf, np.inf, 0
        apart, off, place = min(distances, key=lambda both: both[0] + both[1])
        pixels, score, nearest = max(pixels, apart), max(score, off), ours[place]
        if "angle" in one:
            score = max(score, abs(one["angle"] - nearest["angle"]))
        if "keypoints" in one:
            errors = np.abs(np.subtract(one["keypoints"], nearest["keypoints"]))
            pixels, score = max(pixels, errors[:, :2].max()), max(score, errors[:, 2].max())
        if "mask" in one:
            first, second = (_expanded(x["mask"]["counts"]) for x in (one, nearest))
            shared, either = shared + (first & second).sum(), either + (first | second).sum()
    return pixels, score, shared / either


def _expanded(counts: list[int]) -> Any:
    return np.repeat(np.arange(len(counts)) % 2 == 1, counts)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("picture", type=Path)
    parser.add_argument("folder", type=Path, help="keeps the exports")
    parser.add_argument("names", nargs="*", help=f"files, or some of: {', '.join(CASES)}")
    parser.add_argument("--python", default=sys.executable, help="one that has graph_examples")
    parser.add_argument("--target", default="neon")
    parser.add_argument("--exact", action="store_true", help=make_litert_exact.__doc__)
    parser.add_argument("--side", type=int, default=320, help="of the input. A DETR's is twice it")
    parser.add_argument("--classes", type=int, default=80)
    parser.add_argument("--fixtures", type=Path, help="a folder for outputs and their answers")
    parser.add_argument("--yolov5", type=Path, help="a checkout of ultralytics/yolov5")
    parser.add_argument("--yolox", type=Path, help="a checkout of Megvii-BaseDetection/YOLOX")
    parser.add_argument("--rockchip", type=Path, help="airockchip/rknn_model_zoo, by that name")
    args = parser.parse_intermixed_args()
    if args.exact:
        make_litert_exact()
    args.folder.mkdir(exist_ok=True)
    height, width, _ = cv2.imread(str(args.picture)).shape
    has_failed = False
    for name in args.names or [name for name in CASES if vars(args).get(name.split("-")[0], True)]:
        path = args.folder / f"{name}.onnx" if name in CASES else Path(name)
        case = CASES.get(name) or (yolov5 if args.yolov5 else partial(ultralytics, path.name))
        wanted, flags = case(args, path)
        command = [args.python, "-m", "graph_examples", "run", path, f"--image={args.picture}"]
        command += [*flags, f"--target={args.target}", "--no-check", "--json=-"]
        if args.fixtures:
            command.append(f"--save-output={args.fixtures / name}.npz")
            short = json.loads(json.dumps(wanted), parse_float=lambda text: round(float(text), 4))
            (args.fixtures / f"{name}.json").write_text(json.dumps(short, separators=(",", ":")))
        ours = json.loads(subprocess.check_output(command))["detections"]
        pixels, score, overlap = differences(ours, wanted, (width, height))
        is_same = 0 < len(wanted) == len(ours) and pixels <= PIXELS and score <= SCORE
        has_failed |= not is_same or overlap < MASK_OVERLAP
        print(
            f"{path.name:40} {len(ours):3} of {len(wanted):3} boxes, within {pixels:.4f} pixels "
            f"and {score:.5f}" + f"; masks overlap by {overlap:.4f}" * ("seg" in path.name),
            flush=True,
        )
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
