"""Measures what matters for streaming models, and for inputs whose length changes.

    python -m utils.streaming ratio okay_nabu.tflite dtln_int8.tflite
    python -m utils.streaming ratio silero_vad.onnx
    python -m utils.streaming lengths minilm.onnx

Times are one thread's processor time for a call from Python, at the best of many turns.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

import graph_examples as ge
from graph_examples.graph import Array

Run = Callable[[], list[Array]]
FRAMES = 100
SILERO = {"input_shapes": {"input": (1, 576), "state": (2, 1, 128)}, "fixed_inputs": {"sr": 16000}}


def best_times(runs: Sequence[Callable[[], object]], calls: int, turns: int = 30) -> list[float]:
    """Time the runs in turn, and give each one's least microseconds a call."""
    best = [np.inf] * len(runs)
    for _ in range(turns):
        for index, run in enumerate(runs):
            start = time.thread_time()
            for _ in range(calls):
                run()
            best[index] = min(best[index], 1e6 * (time.thread_time() - start) / calls)
    return best


def in_litert(path: Path, arrays: Sequence[Array], kernels: str = "AUTO") -> Run:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(
        str(path), num_threads=1, experimental_op_resolver_type=OpResolverType[kernels]
    )
    interpreter.allocate_tensors()
    (given,), (made,) = interpreter.get_input_details(), interpreter.get_output_details()
    source, result, (frame,) = given["index"], made["index"], arrays

    def run() -> list[Array]:
        interpreter.set_tensor(source, frame)
        interpreter.invoke()
        return [interpreter.get_tensor(result)]

    return run


def in_onnx_runtime(path: Path, arrays: Sequence[Array]) -> Run:
    from graph_examples.formats.onnx.engine import runtime

    options = runtime().SessionOptions()
    options.intra_op_num_threads = 1
    feed = {"input": arrays[0], "state": arrays[1], "sr": np.array(16000)}
    return partial(runtime().InferenceSession(path, options).run, None, feed)


def ratio(path: Path) -> None:
    """Compare a TFLite model with LiteRT, or silero-vad with ONNX Runtime, frame by frame."""
    is_onnx, rng = path.suffix == ".onnx", np.random.default_rng(0)
    model = ge.load(path, **SILERO) if is_onnx else ge.load(path)  # type: ignore[arg-type]
    arrays = [np.zeros(tensor.shape, tensor.dtype) for tensor in model.graph.inputs]
    theirs, frame, error = (in_onnx_runtime if is_onnx else in_litert)(path, arrays), arrays[0], 0.0
    exact = theirs if is_onnx else in_litert(path, arrays, "BUILTIN_REF")
    with ge.prepare(model, threads=1, fallback=False) as session:
        for _ in range(FRAMES):
            frame[...] = rng.integers(-128, 0, frame.shape) / (256 if is_onnx else 1)
            ours, expected = session.run(*arrays), exact()
            error = max(error, np.abs(ours[0].astype(float) - expected[0]).max())
            if is_onnx:
                arrays[1][...] = ours[1]
        own, other = best_times([partial(session.run, *arrays), theirs], FRAMES)
    print(
        f"{path.name}: {own:.1f} µs against {other:.1f}, ratio {own / other:.2f}, error {error:.2g}"
    )


def lengths(path: Path) -> None:
    """Give a BERT 20 lengths in one session, and compare it with a session for one length."""

    def sentence(length: int) -> list[Array]:
        return [np.full((1, length), value) for value in (2000, 1, 0)]

    def resident_mb() -> float:
        status = dict(
            line.split(":") for line in Path("/proc/self/status").read_text().splitlines()
        )
        return int(status["VmRSS"].split()[0]) / 1024

    def opened(length: int) -> ge.Session:
        model = ge.load(path, input_shapes={"input_ids": (1, length)})
        return ge.prepare(model, threads=1, fallback=False)

    with opened(32) as session:
        session.run(*sentence(32))
        before = resident_mb()
        for length in range(5, 65, 3):
            session.run(*sentence(length))
        after = resident_mb()
        print(f"Memory: {before:.0f} MiB, and {after:.0f} with 20 lengths: {after / before:.2f}")
        with opened(23) as fixed:
            seen, alone = best_times([partial(s.run, *sentence(23)) for s in (session, fixed)], 3)
    print(f"A length that was seen: {seen:.0f} µs against {alone:.0f}, ratio {seen / alone:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=("ratio", "lengths"))
    parser.add_argument("models", nargs="+", type=Path)
    asked = parser.parse_args()
    for file in asked.models:
        (ratio if asked.measure == "ratio" else lengths)(file)
