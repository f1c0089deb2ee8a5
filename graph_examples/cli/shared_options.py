"""The parts of a request that several commands share, beside those of the Python API."""

from dataclasses import dataclass, replace
from typing import Any, get_args

from accessors.pictures import Interpolation
from graph_examples.backends import TARGETS
from graph_examples.jobs.options import ModelOptions, SessionOptions, model_files, target_name
from graph_examples.support.errors import NotApplicableError
from graph_examples.support.notices import warn
from graph_examples.support.options import (
    choice,
    group,
    number,
    numbers,
    option,
    option_name,
    reads,
)
from graph_examples.zoo import Network, Preprocessing, names

MODEL_HELP = "a network's name or .py file, an .onnx or .tflite file, or an nnpackage"


@dataclass(frozen=True, kw_only=True)
class PictureOptions:
    """Says how a picture reaches a model file. It is `Preprocessing`, a flag for each field."""

    mean: tuple[float, ...] | None = option(
        None, "taken from pixels of 0..255, in input order", "R,G,B", parse=numbers
    )
    deviation: tuple[float, ...] | None = option(
        None, "divides them after that", "R,G,B", parse=numbers
    )
    channel_order: str | None = option(
        None, "RGB (default) or BGR", "ORDER", parse=choice(("RGB", "BGR"))
    )
    crop: float | None = option(
        None, "keep the centre, not stretch", "FRACTION", parse=number(0.1, 1)
    )
    interpolation: str | None = option(
        None,
        "nearest, bilinear (default) or bicubic",
        "METHOD",
        parse=choice(get_args(Interpolation)),
    )

    def added_to(self, options: ModelOptions, source: str | Network) -> ModelOptions:
        """Return `options` with the preprocessing that these flags describe, if any was given."""
        given: dict[str, Any] = {k: value for k, value in vars(self).items() if value is not None}
        if not given:
            return options
        if isinstance(source, Network) or source.lower() in names():
            raise NotApplicableError(
                f"{getattr(source, 'name', source)} has its own preprocessing. Leave out "
                f"{', '.join(map(option_name, given))}: such flags are for model files."
            )
        if self.mean and self.deviation and 0 < max(self.mean) < 1 and max(self.deviation) < 1:
            warn(
                "--mean and --deviation apply to pixels of 0..255. Multiply those for 0..1 by 255."
            )
        bgr = given.pop("channel_order", None) == "BGR"
        return replace(options, preprocessing=Preprocessing(bgr=bgr, **given))


@dataclass(frozen=True, kw_only=True)
class ModelRequest:
    """The start of the request of every command that takes one model."""

    source: str | Network = option("", MODEL_HELP, "MODEL", positional=True, files=model_files)
    model: ModelOptions = group(ModelOptions(), "model")
    pictures: PictureOptions = group(PictureOptions(), "pictures for a model file")

    def model_options(self) -> ModelOptions:
        return self.pictures.added_to(self.model, self.source)


@dataclass(frozen=True, kw_only=True)
class TargetOptions:
    """Says where a model runs."""

    target: str = option("neon", ", ".join(TARGETS), parse=target_name)
    session: SessionOptions = group(SessionOptions(), "target")
    mlgo_file: str | None = option(None, "ignored, with a warning", "FILE", files=reads())

    def warn_of_ignored(self, *other_targets: str) -> None:
        """Warn of each flag that none of the targets in use will read."""
        if self.mlgo_file:
            warn(f"Ignoring {self.mlgo_file}: its heuristics are for Compute Library's kernels.")
        targets = [self.target, *self.session.pinned_targets, *other_targets]
        if "cl" not in targets:
            for name in ("tuner_file", "cl_tiles", *["device"] * ("armnn" not in targets)):
                if value := getattr(self.session, name):
                    warn(f"Ignoring {value}: {option_name(name)} is for --target=cl.")
