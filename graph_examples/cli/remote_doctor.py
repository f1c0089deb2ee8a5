"""The `doctor` command with `--remote`."""

from dataclasses import asdict

from graph_examples.backends.base import Options
from graph_examples.backends.board.address import Address
from graph_examples.cli.doctor_text import (
    Part,
    Verdict,
    describe_device,
    describe_processor,
    describe_size,
    describe_targets,
    status_of,
)
from graph_examples.measure.checkup import judge_known_case, known_case
from graph_examples.measure.isolation import Failure, call_isolated
from graph_examples.model.imported import imported_model
from graph_examples.remote.board import Board, reach
from graph_examples.remote.running import run_on_board

_SECONDS = 300


def examine(address: Address) -> Part:
    """Print what the board is and whether its targets work, and return the same for the JSON."""
    board = reach(address, opencl=True)
    result: Part = {
        "machine": describe_processor(board.machine, board.cores, board.big_cores, board.features)
    }
    print("\nOpenCL", *[f"  {board.why_no_cl}"] * (not board.devices), sep="\n", flush=True)
    verdicts = {
        device: describe_device(device, lambda index: _check(board, "cl", index))
        for device in board.devices
    }
    devices = [
        asdict(device) | {"extensions": sorted(device.extensions)} | status_of(verdict)
        for device, verdict in verdicts.items()
    ]
    absent = Failure("unavailable", board.why_no_cl)
    of_cl = verdicts[board.cl_device(None)] if verdicts else absent
    result["opencl"] = status_of(of_cl) | {"devices": devices, "findings": []}
    result["targets"] = describe_targets(
        ("neon", "cl"), lambda target: of_cl if target == "cl" else _check(board, target)
    )
    folder, size = board.workspace.folder, board.workspace.usage()
    print(f"\nCaches\n  {folder}: {describe_size(size)}")
    return result | {"cache": {"folder": folder, "bytes": {"bundles": size}, "writable": True}}


def clear_caches(address: Address) -> Part:
    workspace = reach(address, opencl=False).workspace
    size = workspace.clear()
    print(f"Cleared {describe_size(size)} from {workspace.folder} on {address}")
    return {"folder": workspace.folder, "cleared_bytes": size}


def _check(board: Board, target: str, device: str | None = None) -> Verdict:
    return call_isolated(_run_known_case, board, target, device, timeout=_SECONDS)[0]


def _run_known_case(board: Board, target: str, device: str | None) -> Verdict:
    graph, image, expected = known_case()
    model = imported_model(graph, "checkup")
    run = run_on_board(board, model, [image], target, Options(device=device))
    return judge_known_case(run.outputs[0], expected) or run.device
