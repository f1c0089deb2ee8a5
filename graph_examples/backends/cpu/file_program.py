"""The user's own ONNX file in ONNX Runtime, with nothing of ours in between."""

import os
from collections.abc import Iterator, Sequence

from graph_examples.backends.base import Step
from graph_examples.backends.cpu.tuned_session import TunedSession, reporting
from graph_examples.formats.onnx.engine import runtime
from graph_examples.graph import Array, ModelFile
from graph_examples.support.errors import TargetError


class FileProgram:
    """Runs the file that a graph was read from. Its profile has ONNX Runtime's names."""

    def __init__(self, file: ModelFile, threads: int) -> None:
        path = os.fsdecode(file.source)
        if not os.path.exists(path) or ModelFile.stamp_of(path) != file.stamp:
            raise TargetError(f"{path} has changed since it was loaded. Load it again.")
        self.digest = f"ONNX Runtime {runtime().__version__} on the file"
        with reporting("load"):
            self._session = TunedSession(path, {}, threads)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        with reporting("run"):
            return self._session.run(*inputs)

    def profile(self, inputs: Sequence[Array]) -> list[Step]:
        with reporting("profile"):
            return self._session.profile(*inputs)

    def trace(self, inputs: Sequence[Array]) -> Iterator[tuple[str, Array]]:
        """Yield nothing, since the file's nodes are not our layers."""
        return iter(())

    def close(self) -> None:
        vars(self).pop("_session", None)
