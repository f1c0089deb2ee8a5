"""Races from a 1920×1080 NV12 frame to boxes: `predict`, our network alone, and the peers."""

from collections.abc import Callable
from contextlib import ExitStack
from multiprocessing.connection import Connection

import numpy as np

import graph_examples as ge
from graph_examples.graph import Array
from utils.peer_race import Result, RunnerError, Worker, take_turns
from utils.peer_runners import serve_times, settle

PREDICT, NETWORK, PEER = "predict", "our network alone", "OpenCV with LiteRT"
_SURE_SCORE, _LEAST_OVERLAP = 0.5, 0.5


def race_camera(
    file: str, picture: str, threads: int, rounds: int, seconds: float
) -> dict[str, Result]:
    with ExitStack() as stack:
        workers = {
            runner: stack.enter_context(Worker(_serve, runner, file, picture, threads))
            for runner in (PREDICT, NETWORK, PEER)
        }
        found = {runner: worker.first_outputs()[1][0] for runner, worker in workers.items()}
        require_same_objects(found[PREDICT], found[PEER])
        results = {runner: Result() for runner in workers}
        take_turns([(workers[runner], results[runner]) for runner in workers], rounds, seconds)
    return results


def require_same_objects(ours: Array, theirs: Array) -> None:
    """Ask that each side's sure boxes are among the other's. Their 8-bit kernels round apart."""
    if not (theirs[:, 1] > _SURE_SCORE).any():
        raise RunnerError("The picture shows no object that the detector is sure of.")
    for own, others in ((ours, theirs), (theirs, ours)):
        for box in own[own[:, 1] > _SURE_SCORE]:
            alike = others[others[:, 0] == box[0], 2:]
            sides = np.minimum(alike[:, 2:], box[4:]) - np.maximum(alike[:, :2], box[2:4])
            shared = sides.clip(0).prod(axis=1)
            areas = (alike[:, 2:] - alike[:, :2]).prod(axis=1) + (box[4:] - box[2:4]).prod()
            if not (shared > _LEAST_OVERLAP * (areas - shared)).any():
                raise RunnerError(f"Only one side finds the box {box.round(2).tolist()}.")


def box_rows(session: ge.Session, frame: ge.Frame) -> Array:
    boxes = session.predict(frame).detections or ()
    return np.reshape([(box.id, box.score, *box.box) for box in boxes], (-1, 6))


def _serve(pipe: Connection, runner: str, file: str, picture: str, threads: int) -> None:
    from utils.opencv_pipeline import HEIGHT, WIDTH, OpenCvPipeline, nv12_frame

    settle(threads)
    data = nv12_frame(picture)
    run: Callable[[], object]
    if runner == PEER:
        pipeline = OpenCvPipeline(file, threads)
        boxes, run = pipeline.boxes(data), lambda: pipeline.boxes(data)
    else:
        model, frame = ge.load(file), ge.Frame(data, WIDTH, HEIGHT, "nv12")
        session = ge.prepare(model, threads=threads, fallback=False)
        boxes, x = box_rows(session, frame), ge.preprocess(model, frame)
        run = {
            PREDICT: lambda: session.predict(ge.Frame(data, WIDTH, HEIGHT, "nv12")),
            NETWORK: lambda: session.run(x),
        }[runner]
    pipe.send((runner, [boxes]))
    serve_times(pipe, run)
