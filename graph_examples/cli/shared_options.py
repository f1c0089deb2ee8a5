"""The parts of a request that several commands share, beside those of the Python API."""

from dataclasses import dataclass

from graph_examples.backends import TARGETS
from graph_examples.jobs.options import ModelOptions, SessionOptions, model_files, target_name
from graph_examples.support.notices import warn
from graph_examples.support.options import (
    group,
    option,
    option_name,
    reads,
)
from graph_examples.zoo import Network

MODEL_HELP = "a network's name or .py file, an .onnx or .tflite file, or an nnpackage"


@dataclass(frozen=True, kw_only=True)
class ModelRequest:
    """The start of the request of every command that takes one model."""

    source: str | Network = option("", MODEL_HELP, "MODEL", positional=True, files=model_files)
    model: ModelOptions = group(ModelOptions(), "model")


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
            for name in ("tuner_file", "cl_tiles", "device"):
                is_read = name == "device" and "armnn" in targets
                if (value := getattr(self.session, name)) and not is_read:
                    warn(f"Ignoring {value}: {option_name(name)} is for --target=cl.")
