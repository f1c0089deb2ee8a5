"""The user's own ONNX file in ONNX Runtime, with nothing of ours in between."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

import onnx

from graph_examples.backends.base import Step
from graph_examples.backends.cpu.tuned_session import TunedSession, reporting
from graph_examples.formats.onnx.engine import runtime
from graph_examples.graph import Array, ModelFile
from graph_examples.support.errors import TargetError


class FileProgram:
    """Runs the file that a graph was read from. Its profile has the file's names."""

    def __init__(self, file: ModelFile, threads: int) -> None:
        self._path = path = os.fsdecode(file.source)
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
            steps = self._session.profile(*inputs)
        nodes = onnx.load_model(self._path, "protobuf", load_external_data=False).graph.node
        makers = {name: node for node in nodes for name in node.output}
        return [_named_as_in_file(step, makers) for step in steps]

    def trace(self, inputs: Sequence[Array]) -> Iterator[tuple[str, Array]]:
        """Yield nothing, since the file's nodes are not our layers."""
        return iter(())

    def close(self) -> None:
        vars(self).pop("_session", None)


def _named_as_in_file(step: Step, makers: dict[str, onnx.NodeProto]) -> Step:
    """Find the node of a kernel that ONNX Runtime has named after the last value fused into it."""
    node = makers.get((step.layer or "").removesuffix("_nchwc"))
    while node and node.op_type != step.kernel:
        node = makers.get(node.input[0]) if node.input else None
    return replace(step, layer=node.name or node.output[0]) if node else step
