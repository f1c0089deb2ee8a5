"""The `kernels` command."""

from pathlib import Path

import pytest

import graph_examples
from graph_examples.backends.cl import binaries, device
from graph_examples.backends.cl.compiler import GPUS
from tests.backends.agreement import require_opencl

pytestmark = pytest.mark.usefixtures("tiny")


def written():
    return {path.name: path.read_text() for path in Path("out").glob("[!.]*")}


@pytest.mark.parametrize("gpu", ["mali-g610", None])
def test_files_are_what_the_device_is_given(gpu, cli, monkeypatch):
    require_opencl()
    done = cli("kernels tiny.onnx --target=cl -o out --json=-", *[f"--gpu={gpu}"] * bool(gpu))
    given, build = [], binaries.build

    def watched(opened, schedule):
        given.append(schedule)
        return build(opened, schedule)

    monkeypatch.setattr(binaries, "build", watched)
    if gpu:
        monkeypatch.setattr(device, "family_name", lambda *_: "valhall")
        monkeypatch.setattr(device, "detect_features", lambda _: GPUS[gpu])
    graph_examples.prepare(graph_examples.load("tiny.onnx"), "cl", fallback=False).close()
    (schedule,) = given
    programs = {f"{each.kernel}.cl": schedule.programs[each.program] for each in schedule.launches}
    assert sorted(written()) == sorted(done.json["files"]) == sorted(programs)
    for name, text in written().items():
        assert text.count("__kernel") == 1
        assert text[text.index("WORK_ITEM void") :] in programs[name]
        assert set(text.splitlines()) <= set(programs[name].splitlines())


def test_a_named_gpu_needs_no_opencl(cli, monkeypatch):
    monkeypatch.setattr("graph_examples.backends.cl.discovery.list_devices", pytest.fail)
    assert cli("kernels tiny.onnx --gpu=Mali-G52 --type=QASYMM8 -o out").status == 0
    assert not any(
        "long" in text.partition("#else")[2].replace("ulong", "") for text in written().values()
    )


@pytest.mark.parametrize(("machine", "multiply"), [("cortex-a76", "fmla"), ("avx2", "vfmadd")])
def test_assembly_for_a_named_processor(machine, multiply, cli):
    assert cli(f"kernels tiny.onnx --machine={machine} -o out").status == 0
    assert any(multiply in text and name.endswith(".s") for name, text in written().items())


@pytest.mark.parametrize(
    ("flags", "cure"),
    [
        ("--gpu=adreno", "mali-g610"),
        ("--machine=z80", "cortex-a76"),
        ("--target=neon --gpu=mali-g52", "--machine"),
    ],
)
def test_unknown_names_are_refused(flags, cure, cli):
    done = cli(f"kernels tiny.onnx {flags} -o out")
    assert (done.status, cure in done.err, Path("out").exists()) == (2, True, False)
