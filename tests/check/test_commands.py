"""Every fault in `neon`'s code must fail every command that checks, and sound code must pass."""

import os
from importlib.util import find_spec
from itertools import count, cycle
from pathlib import Path

import numpy as np
import pytest

import graph_examples as ge
from graph_examples.backends.neon import NeonCompiler
from graph_examples.backends.neon.program import NeonProgram
from graph_examples.formats import write_model
from tests.bundle.boards import fake_board
from tests.bundle.conftest import start
from tests.check.spoiling import FAULTS, faulty_compile, network, sound_compile, victim
from tests.cli.conftest import cli  # noqa: F401

TYPES = "F32", "F16", "QASYMM8", "QASYMM8_SIGNED"
QUICK = {("F32", "lost last channel"), ("F16", "shifted indices"), ("QASYMM8", "moved boxes")}
CASES = [
    pytest.param(kind, fault, marks=() if (kind, fault) in QUICK else pytest.mark.slow)
    for kind in TYPES
    for fault in (None, *FAULTS)
]
every_case = pytest.mark.parametrize(("data_type", "fault"), CASES)
# For commands that start processes: each type when sound, and each fault in one of the types.
some_cases = pytest.mark.parametrize(
    ("data_type", "fault"), [*((kind, None) for kind in TYPES), *zip(cycle(TYPES), FAULTS)]
)
# A sweep's cells run in processes of their own.
IN_A_CHILD = """
from tests.check import spoiling
spoiling.NeonCompiler.compile = spoiling.faulty_compile({!r})
"""


@pytest.fixture
def command(cli, data_type, fault, monkeypatch):  # noqa: F811
    """Runs a command on the model. Goldens and layers from `ref` are in the working folder."""
    graph, (x,) = network()
    write_model(graph, "m.onnx")
    np.save("x.npy", x)

    def run(verb, flags="", *more):
        return cli(f"{verb} m.onnx --type={data_type} --input=x.npy {flags}", *more)

    assert run("golden", "-o golden").status == 0
    assert run("run", "--target=ref --no-check --dump-layers=layers").status == 0
    if fault:
        monkeypatch.setattr(NeonCompiler, "compile", faulty_compile(fault))
    return run


def bad_layer(data_type, fault):
    model = ge.load("m.onnx", data_type=data_type, calibration=[[np.load("x.npy")]])
    return fault and victim(ge.prepare(model, "ref").graph, fault).name


@every_case
def test_a_run_its_reference_and_its_layers(command, data_type, fault):
    for flags in ("", "--reference=golden/expected.npz", "--reference=golden/expected.h5"):
        run = command("run", flags)
        assert (run.status, "Test passed" in run.out) == (bool(fault), not fault), run.out
    for other in ("ref", "layers"):
        layers = command("run", f"--compare-with={other} --json=-").json["layers"]
        assert layers["first_out_of_tolerance"] == bad_layer(data_type, fault)
    assert command("golden", "--target=neon -o theirs").status == bool(fault)


@every_case
def test_a_soak_that_goes_wrong_once(command, fault, monkeypatch):
    assert command("run", "--no-check --save-output=once.npz").status == 0
    monkeypatch.setattr(NeonCompiler, "compile", sound_compile)
    wrong = {array.size: array for array in np.load("once.npz").values()}
    sound_run, runs = NeonProgram.run, count()

    def flaky(program, inputs):
        outputs = sound_run(program, inputs)
        return [wrong[output.size] for output in outputs] if next(runs) == 20 else outputs

    monkeypatch.setattr(NeonProgram, "run", flaky)
    result = command("run", "--rate=10000 --iterations=30 --json=-").json
    assert (result["passed"], result["soak"]["wrong_runs"]) == (not fault, bool(fault))


@pytest.mark.slow
@some_cases
def test_a_benchmark(command, fault, monkeypatch, tmp_path):
    if fault:
        (tmp_path / "sitecustomize.py").write_text(IN_A_CHILD.format(fault))
        monkeypatch.setenv("PYTHONPATH", f"{tmp_path}{os.pathsep}{Path(__file__).parents[2]}")
    run = command("benchmark", "--targets=neon --iterations=1 --json=-")
    (cell,) = run.json["cells"]
    assert (run.status, cell["status"]) == ((1, "wrong") if fault else (0, "ok"))


@pytest.mark.slow
@some_cases
def test_a_bundle_and_a_board(command, data_type, fault, monkeypatch, tmp_path):
    if not find_spec("ziglang"):
        pytest.skip("ziglang is not installed")
    assert command("bundle", "-o bundle").status == 0
    done = start("bundle/run")
    assert (done.returncode, "Test passed" in done.stdout) == (bool(fault), not fault), done.stdout
    with fake_board("adb", tmp_path, monkeypatch) as board:
        assert command("run", "", board.flag).status == bool(fault)
        flags = "--compare-with=ref --reference=golden/expected.npz --json=-"
        result = command("run", flags, board.flag).json
    assert result["layers"]["first_out_of_tolerance"] == bad_layer(data_type, fault)
    assert result["match"]["passed"] == (not fault)
