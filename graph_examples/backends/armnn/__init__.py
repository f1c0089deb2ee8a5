"""Arm NN, and through it Compute Library: the baseline that a board's user compares us with."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress

import numpy as np

from graph_examples.backends.armnn import support
from graph_examples.backends.armnn.library import import_pyarmnn, install_line
from graph_examples.backends.armnn.network import ComputeDevice, LoadedNetwork
from graph_examples.backends.base import Device, Options, Step
from graph_examples.graph import Array, Graph, Node, ops
from graph_examples.support.errors import TargetError
from graph_examples.support.notices import warn

ENGINES = ("GpuAcc", "CpuAcc", "CpuRef")  # The best first.
_BY_DEVICE = {"gpu": "GpuAcc", **{name.lower(): name for name in ENGINES}}


class ArmnnProgram:
    def __init__(self, engine: ComputeDevice, graph: Graph) -> None:
        self._engine = engine
        self._graph = graph
        self._network = LoadedNetwork(engine, graph)
        self.digest = f"pyarmnn {engine.armnn.__version__}"

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self._network.run(inputs)

    def profile(self, inputs: Sequence[Array]) -> list[Step]:
        """Time the run as one step, since Arm NN's workloads are not our layers."""
        start, nodes = time.perf_counter(), self._graph.nodes
        self.run(inputs)
        span = nodes[0].name if len(nodes) == 1 else f"{nodes[0].name} to {nodes[-1].name}"
        return [Step(span, self._engine.name, 1e3 * (time.perf_counter() - start))]

    def trace(self, inputs: Sequence[Array]) -> Iterator[tuple[str, Array]]:
        nodes = self._graph.nodes
        exposed = self._graph.with_outputs(node.output for node in nodes)
        with closing(LoadedNetwork(self._engine, exposed)) as network:
            yield from zip((node.name for node in nodes), network.run(inputs), strict=True)

    def close(self) -> None:
        self._network.close()


class ArmnnBackend:
    def __init__(self, engine: ComputeDevice) -> None:
        self._engine = engine
        self._verdicts: dict[str, bool] = {}
        self.device = Device(
            f"Arm NN {engine.name}",
            "gpu" if engine.name == "GpuAcc" else "cpu",
            threads=(os.cpu_count() or 1) if engine.name == "CpuAcc" else 1,
            driver=f"pyarmnn {engine.armnn.__version__}",
        )

    def supports(self, node: Node) -> bool:
        graph = support.alone(node)
        key = graph.fingerprint()
        if key not in self._verdicts:
            self._verdicts[key] = support.runs(self._engine, graph)
        return self._verdicts[key] and not support.overflows(self._engine, node)

    def compile(self, graph: Graph) -> ArmnnProgram:
        return ArmnnProgram(self._engine, graph)


def open_backend(options: Options) -> ArmnnBackend:
    """Open the best of Arm NN's backends that works, or the one that `options.device` names."""
    armnn = import_pyarmnn()
    runtime = armnn.IRuntime(armnn.CreationOptions())
    present = {str(backend) for backend in runtime.GetDeviceSpec().GetSupportedBackends()}
    demanded = _BY_DEVICE.get((options.device or "").lower())
    if options.device and not demanded:  # No error, since it may be meant for cl in the same run.
        warn(f"Arm NN ignores --device={options.device}. Its backends are {', '.join(ENGINES)}.")
    wanted = [demanded] if demanded else ENGINES
    for name in wanted:
        if name in present and _works(engine := ComputeDevice(armnn, runtime, name)):
            backend = ArmnnBackend(engine)
            if name == "CpuAcc" and options.threads not in (0, backend.device.threads):
                warn("Arm NN chooses its own number of threads. Limit its cores with taskset.")
            return backend
    raise TargetError(
        f"Arm NN has no working {' or '.join(wanted)} backend. On Debian 12, run "
        f"`{install_line()}`; CpuAcc needs an Arm processor, and GpuAcc an OpenCL driver too."
    )


def _works(engine: ComputeDevice) -> bool:
    """GpuAcc can be installed and listed where no driver answers."""
    graph = Graph()
    graph.outputs = [graph.add(ops.RELU, graph.add_input("x", (1, 2)))]
    with suppress(TargetError), closing(LoadedNetwork(engine, graph)) as network:
        return bool(network.run([np.array([[-1, 1]], np.float32)])[0].tolist() == [[0, 1]])
    return False
