import math
import subprocess
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

from graph_examples import jobs
from graph_examples.formats.onnx import write_onnx
from tests.backends import cases
from utils import peer_goals, peer_race
from utils.peer_benchmark import main
from utils.peer_race import Race, Result
from utils.peer_runners import Contender, load_model

QUICK = ["--rounds=2", "--seconds=0", "--threads=1"]
FIELD = "the fastest of onnxruntime, openvino, litert and ncnn"
TIMES = {"neon": 8, "cl": 20, "onnxruntime": 20, "openvino": 10, "litert": 14, "ncnn": 12}
needs_openvino = pytest.mark.skipif(not find_spec("openvino"), reason="OpenVINO is not installed")


def scripted(monkeypatch, times):
    """Races in which a runner takes times[runner] ms, or times[network, runner];

    None is a wrong output, and 0 a crash.
    """

    def race(network, contenders, *_):
        given = {c: times.get((network, c.runner), times[c.runner]) for c in contenders}
        results = {
            c: Result(rounds=[ms]) if ms else Result(failure="wrong", crashed=ms == 0)
            for c, ms in given.items()
        }
        return Race(network, {1: 10**9}, results)

    monkeypatch.setattr(peer_goals, "race", race)
    monkeypatch.setattr("utils.peer_benchmark.package_version", lambda name: "1")
    monkeypatch.setattr(peer_goals, "fma_peak_gflops", lambda threads: 200.0)


@pytest.mark.parametrize(
    ("change", "status", "line"),
    [
        ({}, 0, "geometric mean of 5, against " + FIELD + " | ≤ 0.90× | 0.80× | met"),
        ({("vgg16", "neon"): 12}, 1, "the worst of them (vgg16) | ≤ 1.10× | 1.20× | not met"),
        ({"cl": 30}, 1, "`cl`, ResNeXt50, against ONNX Runtime | ≤ 1.25× | 1.50× | not met"),
        ({("vgg16", "openvino"): None}, 1, "and ncnn | ≤ 0.90× | failed | not met"),
        ({("resnext50", "ncnn"): 0}, 0, "ResNeXt50, against " + FIELD + " | ≤ 0.90× | 0.80× | met"),
        ({("resnext50", "openvino"): 0}, 0, "ResNeXt50, against " + FIELD + " |  | 0.67× |  |"),
        ({("resnext50", "neon"): 0}, 1, FIELD + " | ≤ 0.90× | failed | not met"),
    ],
)
def test_targets_are_judged_against_the_fastest_peer(monkeypatch, capsys, change, status, line):
    scripted(monkeypatch, TIMES | change)

    assert main([]) == status
    printed = capsys.readouterr().out
    assert line in printed
    assert "| resnet50 | 1.00 | 8.00 (8.00–8.00) 62% |" in printed


def test_part_of_the_field_meets_no_target(monkeypatch, capsys):
    scripted(monkeypatch, {"neon": 8, "onnxruntime": 20})
    main(["--runners=neon,onnxruntime"])
    assert "met" not in capsys.readouterr().out.replace("geometric", "")


@pytest.mark.slow
def test_a_runner_with_another_answer_or_no_process_gets_no_time(monkeypatch):
    export = peer_race.write_onnx

    def export_other_network(graph, path):
        graph.outputs = [graph.nodes[-1].inputs[0]]  # Without its softmax.
        export(graph, path)

    monkeypatch.setattr(peer_race, "write_onnx", export_other_network)
    contenders = [
        Contender("neon", 1),
        Contender("neon", 1, isa="none"),
        Contender("onnxruntime", 1),
    ]
    wrong, dead, judge = peer_race.race("lenet", contenders, 2, 0).results.values()
    assert "wrong output" in wrong.failure and math.isnan(wrong.median)
    assert "ended with status 1" in dead.failure and dead.crashed and not wrong.crashed
    assert len(judge.rounds) == 2


@pytest.mark.slow
def test_onnx_runtime_gets_an_int8_time_where_scores_are_flat():
    peers = [Contender("onnxruntime", 1, "QASYMM8", form=form) for form in ("QDQ", "QOperator")]
    results = peer_race.race("mobilenet", peers, 1, 0).results.values()
    assert [(result.failure, len(result.rounds)) for result in results] == [(None, 1)] * 2


@pytest.mark.slow
@needs_openvino
def test_every_mode_measures(capsys):
    assert main(["all", "--networks=lenet", "--runners=neon,onnxruntime,openvino", *QUICK]) < 2
    printed = capsys.readouterr().out
    assert "failed" not in printed
    for measure in ("1 thread", "batch 10", "Warm whole", "Cold compile", "Peak memory", "int8"):
        assert measure in printed


@pytest.mark.slow
@needs_openvino
def test_openvino_is_imported_with_its_telemetry_off(tmp_path):
    code = (
        "from utils.peer_runners import import_openvino; import_openvino()\n"
        "from openvino_telemetry import Telemetry; print(Telemetry().consent)"
    )
    # The hook keeps the test itself from sending anything, should the switch stop working.
    guard = (
        "import os, sys\n"
        "sys.addaudithook(lambda event, _: event in ('socket.getaddrinfo', 'socket.connect')"
        " and os._exit(3))\n"
    )
    done = subprocess.run(
        [sys.executable, "-c", guard + code], env={"HOME": str(tmp_path)}, capture_output=True
    )
    assert (done.returncode, done.stdout) == (0, b"False\n")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("features", "runners", "status", "lines"),
    [
        (
            {"avx_vnni"},
            [],
            1,
            ["has VNNI", "and litert in int8, with VNNI | ≤ 0.90× | 2.00× | not"],
        ),
        (set(), [], 0, ["has no VNNI", "and litert in int8, without VNNI |  | 2.00× |  |"]),
        ({"avx_vnni"}, ["--runners=openvino"], 0, ["openvino in int8, with VNNI |  | 0.80× |  |"]),
    ],
)
def test_int8_is_held_to_the_fastest_of_three(
    monkeypatch, capsys, features, runners, status, lines
):
    scripted(monkeypatch, TIMES | {"litert": 4})
    processor = SimpleNamespace(features=lambda: features, is_arm=lambda: False)
    monkeypatch.setattr(peer_goals, "cpu", processor)
    assert main(["int8", "--networks=mobilenet", *runners]) == status
    printed = capsys.readouterr().out
    assert all(line in printed for line in lines)


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("pnnx"), reason="pnnx is not installed")
def test_litert_and_ncnn_give_onnx_runtimes_answer_in_a_batch():
    contenders = [Contender(runner, 1, batch=2) for runner in ("litert", "ncnn")]
    results = peer_race.race("lenet", contenders, 1, 0).results.values()
    assert [(result.failure, len(result.rounds)) for result in results] == [(None, 1)] * 2


@pytest.mark.slow
def test_model_files_race_as_they_are(tmp_path, capsys):
    graph, _ = cases.build(cases.eltwise("add"), "float32")
    files = [tmp_path / "sums.onnx", tmp_path / "lenet.tflite"]
    write_onnx(graph, files[0])
    jobs.export(load_model("lenet"), files[1])
    runners = "--runners=neon,onnxruntime,litert"
    assert main(["files", runners, *QUICK, "--files", *map(str, files)]) == 0
    printed = capsys.readouterr().out
    assert "sums.onnx, against onnxruntime" in printed and "lenet.tflite, against litert" in printed
    assert "failed" not in printed


@pytest.mark.parametrize("flags", [["files"], ["files", "--files=no.onnx"], ["--files=a.onnx"]])
def test_the_files_mode_and_its_files_go_together(flags):
    with pytest.raises(SystemExit, match="2"):
        main(flags)
