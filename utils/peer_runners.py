"""The runners of the peer benchmark. Each serves one network, in a process of its own."""

import ctypes
import io
import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from graph_examples import jobs
from graph_examples.formats.onnx.engine import runtime, saturates
from graph_examples.graph import Array
from graph_examples.graph.tensor import TO_NHWC
from graph_examples.model.description import DataType, Model
from graph_examples.model.feeding import random_inputs
from graph_examples.support import cpu
from graph_examples.support.errors import OpenShapeError
from utils.peer_engines import LiteRt, Ncnn
from utils.peer_models import ncnn_files, package_version, require_xnnpack
from utils.peer_quantizer import quantize_file

OURS = ("neon", "cl")
PEERS = ("onnxruntime", "openvino", "litert", "ncnn")
ONNX_READERS = ("onnxruntime", "openvino", "ncnn")
FILE_PEERS = {".onnx": ("onnxruntime", "openvino"), ".tflite": ("litert",)}
# ONNX Runtime and OpenVINO report to their makers on import unless these are set first.
NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1"}
_PR_SET_PDEATHSIG = 1
_OPEN_LENGTH = 128
_CALIBRATION_SAMPLES = 2

Run = Callable[[Sequence[Array]], list[Array]]


@dataclass(frozen=True)
class Contender:
    runner: str
    threads: int
    data_type: DataType = "F32"
    batch: int = 1
    isa: str | None = None
    form: str | None = None  # How ONNX Runtime's quantiser writes the model: QDQ or QOperator.

    @property
    def label(self) -> str:
        is_int8 = self.runner in PEERS and self.data_type.startswith("Q")
        data_type = "int8" if is_int8 else None if self.data_type == "F32" else self.data_type
        batch = f"batch {self.batch}" if self.batch > 1 else None
        return " ".join(filter(None, (self.runner, self.isa, data_type, self.form, batch)))


def load_model(network: str, batch: int = 1) -> Model:
    with redirect_stderr(io.StringIO()):  # Every process would warn that the weights are seeded.
        try:
            return jobs.load(network, weights="random", batches=batch)
        except OpenShapeError:
            if Path(network).suffix != ".onnx":
                raise
        return jobs.load(network, weights="random", input_shapes=_usual_shapes(network))


def _usual_shapes(onnx_file: str) -> dict[str | None, tuple[int, ...]]:
    """Give a batch of 1, and any other open axis the length of a paragraph in tokens."""
    import onnx

    inputs = onnx.load(onnx_file, load_external_data=False).graph.input
    return {
        value.name: tuple(
            axis.dim_value or (_OPEN_LENGTH if place else 1)
            for place, axis in enumerate(value.type.tensor_type.shape.dim)
        )
        for value in inputs
    }


def serve(pipe: Connection, network: str, contender: Contender, onnx_file: Path) -> None:
    """Run a network of the zoo, which peers read as we export it."""
    settle(contender.threads)
    model = load_model(network, contender.batch)
    # One input over again, so that a batch is checked against the output of batch 1.
    image = np.resize(random_inputs(load_model(network))[0], model.graph.inputs[0].shape)
    if contender.runner in OURS:
        model = _converted(model, contender.data_type)
        run, description = _start_ours(model, contender)
    elif contender.runner == "litert":
        # It reads our export, so in int8 it has our per-channel weights, scales and ends.
        file = onnx_file.with_name(f"{contender.label}.tflite")
        model = _converted(model, contender.data_type)
        jobs.export(model, file)
        run, description = _start_litert(model, file, contender)
        if model.graph.inputs[0].layout == "NCHW":  # Its file takes NHWC, at no cost to it.
            image = np.ascontiguousarray(image.transpose(TO_NHWC))
    else:
        file = _quantise(model, onnx_file, contender) if contender.form else onnx_file
        run, description = _ONNX_STARTERS[contender.runner](model, file, contender)
    _answer(pipe, model, run, [image], description)


def serve_file(pipe: Connection, file: Path, contender: Contender) -> None:
    """Run a model file, which every runner reads as it is."""
    settle(contender.threads)
    model = load_model(str(file))
    if contender.runner in OURS:
        run, description = _start_ours(model, contender)
    else:
        starters = _ONNX_STARTERS | {"litert": _start_litert}
        run, description = starters[contender.runner](model, file, contender)
    _answer(pipe, model, run, random_inputs(model), description)


def settle(threads: int) -> None:
    """Make this process a runner's."""
    # A stopped worker cannot notice that its parent has died.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    big = cpu.big_cores()
    if threads <= len(big):
        os.sched_setaffinity(0, {core.index for core in big})


def _answer(
    pipe: Connection, model: Model, run: Run, inputs: Sequence[Array], description: str
) -> None:
    """Send the runner's description and its outputs, and then its times."""
    run(inputs)
    outputs = zip(model.graph.outputs, run(inputs), strict=True)
    pipe.send((description, [np.array(tensor.real(values)) for tensor, values in outputs]))
    serve_times(pipe, partial(run, inputs))


def serve_times(pipe: Connection, run: Callable[[], object]) -> None:
    """Send a list of times for each request."""
    while True:
        seconds = pipe.recv()
        run()  # Wakes the threads, and refills the caches that the last runner took.
        times: list[float] = []
        while len(times) < 2 or sum(times) < 1e3 * seconds:
            start = time.perf_counter()
            run()
            times.append(1e3 * (time.perf_counter() - start))
        pipe.send(times)


def import_openvino() -> Any:
    os.environ.update(NO_TELEMETRY)
    import openvino

    return openvino


def _start_ours(model: Model, contender: Contender) -> tuple[Run, str]:
    options: dict[str, Any] = {"threads": contender.threads, "isa": contender.isa}
    session = jobs.prepare(model, contender.runner, fallback=False, **options)
    description = f"{session.device.name} {session.device.driver}".strip()
    return lambda inputs: session.run(*inputs), description


def _start_onnxruntime(model: Model, file: Path, contender: Contender) -> tuple[Run, str]:
    onnxruntime = runtime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = contender.threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]

    def run(inputs: Sequence[Array]) -> list[Array]:
        return list(session.run(None, dict(zip(names, inputs, strict=True))))

    return run, onnxruntime.__version__


def _start_openvino(model: Model, file: Path, contender: Contender) -> tuple[Run, str]:
    openvino = import_openvino()
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": contender.threads,
    }
    core = openvino.Core()
    network = core.read_model(file)
    if network.is_dynamic():  # It is faster for knowing the shapes, as we do.
        network.reshape({index: list(x.shape) for index, x in enumerate(model.graph.inputs)})
    compiled = core.compile_model(network, "CPU", settings)
    request = compiled.create_infer_request()

    def run(inputs: Sequence[Array]) -> list[Array]:
        return list(request.infer(inputs, share_inputs=True, share_outputs=True).values())

    description = openvino.__version__.split("-")[0]
    if contender.form:
        layers = (op.get_rt_info() for op in compiled.get_runtime_model().get_ops())
        types = [
            layer["runtimePrecision"].astype(str)
            for layer in layers
            if layer["layerType"].astype(str) in ("Convolution", "FullyConnected")
        ]
        narrow = sum(name in ("u8", "i8") for name in types)
        description += f", {narrow} of {len(types)} convolutions and dense layers in 8 bits"
    return run, description


def _start_litert(model: Model, file: Path, contender: Contender) -> tuple[Run, str]:
    engine = LiteRt(str(file), contender.threads)
    outside = engine.outside_xnnpack()
    require_xnnpack(outside)
    share = f"all but {', '.join(outside)}" if outside else "all"
    description = f"{package_version('ai-edge-litert')}, {share} on XNNPACK"
    return _engine_run(engine), description


def _start_ncnn(model: Model, file: Path, contender: Contender) -> tuple[Run, str]:
    structure, weights = map(str, ncnn_files(file))
    engine = Ncnn(structure, weights, contender.threads, half=contender.data_type == "F16")
    return _engine_run(engine), package_version("ncnn")


_ONNX_STARTERS = {
    "onnxruntime": _start_onnxruntime,
    "openvino": _start_openvino,
    "ncnn": _start_ncnn,
}


def _engine_run(engine: LiteRt | Ncnn) -> Run:
    def run(inputs: Sequence[Array]) -> list[Array]:
        engine.feed(inputs)
        engine.run()
        return engine.outputs()

    return run


def _converted(model: Model, data_type: DataType) -> Model:
    return jobs.convert(model, data_type, _calibration(model) if data_type.startswith("Q") else [])


def _calibration(model: Model) -> list[list[Array]]:
    return [random_inputs(model, seed) for seed in range(1, 1 + _CALIBRATION_SAMPLES)]


def _quantise(model: Model, file: Path, contender: Contender) -> Path:
    """Quantise to the types that ONNX Runtime's and OpenVINO's fastest kernels take here."""
    form, images = str(contender.form), (image for (image,) in _calibration(model))
    result = file.with_suffix(f".{contender.runner}.{form}.onnx")
    # 7-bit weights keep their kernels from saturating, at the same speed.
    quantize_file(file, result, images, form=form, signed=cpu.is_arm(), reduce_range=saturates())
    return result
