"""Adds to a model's description what the user says of it: its pictures, task, head and labels."""

import os
from dataclasses import replace
from typing import cast

from graph_examples.jobs.options import ModelOptions
from graph_examples.model import heads
from graph_examples.model.description import Head, Model, Preprocessing, Task
from graph_examples.model.feeding import picture_tensor
from graph_examples.model.imported import KEY
from graph_examples.model.tasks import classes_of, misfit
from graph_examples.support.errors import InputError, NotApplicableError
from graph_examples.support.notices import warn
from graph_examples.support.options import option_name
from graph_examples.support.samples import resolve

_RESIZED_BY_OPENCV = ("yolov5", "yolov7", "yolov8", "yolox", "end2end", "obb", "pose", "segment")


def described(model: Model, options: ModelOptions) -> Model:
    """Apply the options that change how a model is fed and read, but not its graph."""
    told = _with_pictures(_with_task(model, options), options)
    if told.head != model.head or told.preprocessing != model.preprocessing:
        is_stated = model.knows_pixels and KEY in model.graph.metadata
        told = _as_trained(told, options, is_stated and not (options.mean or options.deviation))
    return _with_labels(told, options)


def _as_trained(model: Model, options: ModelOptions, states_resizing: bool) -> Model:
    """Resize as YOLO's makers do, where the user asks for a letterbox or a head, and not how."""
    fit = model.preprocessing
    if not fit or options.preprocessing or model.variant:
        return model
    is_yolos = fit.letterbox or model.head in _RESIZED_BY_OPENCV
    if is_yolos and not options.interpolation and not states_resizing:
        fit = replace(fit, interpolation="linear")
    if fit.letterbox and (head := heads.detector(model)) and head.unrounded == "corner":
        fit = replace(fit, top_left=True)
    return replace(model, preprocessing=fit)


def _with_pictures(model: Model, options: ModelOptions) -> Model:
    """A mean or a deviation replaces all the model's preprocessing. Other settings go singly."""
    settings, own = options.picture_settings(), model.preprocessing
    if not settings and not options.preprocessing:
        return model
    if own is None:
        name = next(iter(settings), "preprocessing").replace("bgr", "channel_order")
        raise NotApplicableError(f"{model.name} takes no picture. Leave out {option_name(name)}.")
    if not settings.keys() & {"mean", "deviation", "preprocessor"}:
        if settings.keys() & {"crop", "letterbox"}:
            own = replace(own, crop=None, letterbox=False, squash=False)
        knows_pixels = model.knows_pixels or options.preprocessing is not None
        return replace(model, preprocessing=replace(own, **settings), knows_pixels=knows_pixels)
    given, tensor = Preprocessing(**settings), picture_tensor(model.graph)
    mean, deviation = settings.get("mean", (0,)), settings.get("deviation", (1,))
    if 0 < max(mean) < 1 and max(map(abs, deviation)) < 1:
        raise InputError(
            f"{option_name('mean')} and {option_name('deviation')} apply to pixels of 0..255, "
            "and these are for 0..1. Multiply both by 255."
        )
    if not tensor.is_float and not tensor.quantization and (any(mean) or set(deviation) != {1}):
        raise InputError(
            f"Input '{tensor.name}' takes plain {tensor.dtype} values, which cannot hold "
            "normalised pixels. Leave out the mean and the deviation."
        )
    return replace(model, preprocessing=given, knows_pixels=True)


def _with_task(model: Model, options: ModelOptions) -> Model:
    task = cast(Task | None, options.task or (options.head and "detect"))
    if not task:
        return model
    if task == "segment" != model.task and heads.detector(model, "segment"):
        task = "detect"  # As Ultralytics calls masks of instances.
        model = replace(model, head=model.head or "segment")
    if options.head and task != "detect":
        raise InputError(
            f"{option_name('head')} is for a detector. Leave out {option_name('task', task)}."
        )
    if cause := misfit(task, model.graph):
        raise NotApplicableError(f"{option_name('task', task)} does not fit {model.name}. {cause}")
    if task != model.task and not (task == "detect" and model.head):
        model = replace(model, labels=None)
    if task != "detect":
        return replace(model, task=task)
    if model.head in heads.EXTRAS and options.head not in (None, model.head):
        raise NotApplicableError(
            f"{model.name} says that it gives {heads.EXTRAS[model.head]}, which "
            f"{option_name('head', options.head)} would misread. Leave that out."
        )
    head = cast(Head | None, options.head) or model.head
    if head is None:
        names = _read_labels(options, None, False) or model.labels
        head = heads.only_head(model.graph, len(names) if names else None)
    if head is None:
        raise heads.unknown_head(model)
    if not heads.detector(model, head):
        raise NotApplicableError(
            f"The outputs of {model.name}, of shape {heads.output_shapes(model.graph)}, are not "
            f"those of {option_name('head', head)}."
        )
    if head == "rtdetr" and not model.head and model.preprocessing:  # It is trained with no bars.
        model = replace(model, preprocessing=replace(model.preprocessing, letterbox=False))
    model = replace(model, task=task, head=head)
    if model.labels and not options.labels and classes_of(model) not in (None, len(model.labels)):
        raise NotApplicableError(
            f"{model.name} names {len(model.labels)} classes, but {option_name('head', head)} "
            f"would read {classes_of(model)} from its outputs. Check the head."
        )
    return model


def _with_labels(model: Model, options: ModelOptions) -> Model:
    labels = _read_labels(options, classes_of(model), model.head == "detection_output")
    if labels is None:
        return model
    if model.task in ("features", "image"):
        warn(f"{model.name} yields no classes here, so {option_name('labels')} is not used.")
        return model
    # TFLite's SSD counts from the first real class, though its usual list begins with "???".
    if model.head == "ssd" and len(model.graph.outputs) > 1:
        from accessors.labels import without_background

        labels = without_background(labels)
    return replace(model, labels=tuple(labels))


def _read_labels(options: ModelOptions, classes: int | None, background: bool) -> list[str] | None:
    given = options.labels
    if not given:
        return None
    if isinstance(given, str | os.PathLike):
        from accessors.labels import read_labels

        return read_labels(resolve(os.fspath(given)), classes, background)
    if classes not in (None, len(given)):
        raise InputError(
            f"{option_name('labels')} has {len(given)} names, but the model has {classes} classes."
        )
    return [*map(str, given)]
