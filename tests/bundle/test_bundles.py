"""Bundles, here and as aarch64 under qemu."""

import json
import shutil
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest

from graph_examples.backends.board.link import Link
from graph_examples.backends.board.machine import Board
from graph_examples.backends.native.programs import agent_program, server_program
from graph_examples.formats import write_model
from tests.bundle.conftest import SANITIZE, emulating, needs, result_of, spoil_layer, start
from tests.cli.tiny import tiny_scores
from tests.measure.small import residual_network
from tests.onnx_format.models import Sketch
from utils import parity

COLOUR = (10, 200, 90)


@pytest.mark.parametrize(
    ("case", "core"),
    [("shufflenet", "cortex-a53"), ("mobilenet_q8", "cortex-a53"), ("mobilenet_q8", "cortex-a76")],
)
def test_an_emulated_board_agrees_with_compute_library(case, core, bundled, tmp_path):
    table, expected = parity.read_case(parity.BUNDLED, case)
    image = parity.write_case(table, tmp_path / "data")
    folder = bundled(f"{' '.join(table['flags'])} --data=data --machine={core}", table["example"])
    result_of(*emulating(core, folder), f"--image={image}", f"--save-output={tmp_path}/out.npy")
    assert parity.judge([np.load(tmp_path / "out.npy")], expected).passed


def test_half_precision_agrees_with_ref_and_is_refused_by_an_older_core(bundled):
    folder = bundled("--type=F16 --machine=cortex-a76", "lenet")
    match = result_of(*emulating("cortex-a76", folder))["match"]
    assert match["passed"] and 0 < match["relative_l2"] < 0.01
    refused = start(*emulating("cortex-a53", folder))
    assert refused.returncode == 2 and "compiled for cortex-a76" in refused.stderr


def test_a_bundle_gives_the_bits_and_the_keys_of_the_python_path(bundled, cli):
    flags = "--weights=random --threads=2"
    folder = bundled(flags, "squeezenet_v1_1")
    np.save("x.npy", np.random.default_rng(1).normal(0, 50, (1, 3, 227, 227)).astype("f"))
    asked = "--input=x.npy --iterations=2 --profile"
    here = cli(f"run squeezenet_v1_1 {flags} {asked} --save-output=a.npy --json=-").json
    there = result_of(folder / "run", *asked.split(), "--save-output=b.npy")
    np.testing.assert_array_equal(np.load("a.npy"), np.load("b.npy"), strict=True)
    assert set(here) <= set(there) and here["top"] == there["top"]
    for key in ("timing_ms", "machine"):
        assert set(here[key]) == set(there[key])
    assert [row["name"] for row in here["profile"]] == [row["name"] for row in there["profile"]]
    assert (folder / "run").stat().st_size + (folder / "model.bin").stat().st_size < 2e6


def test_a_boards_programs_build_for_arm_and_the_agent_knows_the_core(tmp_path):
    needs("qemu-aarch64-static")
    assert b"ld-linux-aarch64" in server_program("aarch64", "cl")
    (agent := tmp_path / "agent").write_bytes(agent_program("aarch64"))
    agent.chmod(0o700)
    near, far = socket.socketpair()
    command = "qemu-aarch64-static", "-cpu", "cortex-a76", agent
    with subprocess.Popen(command, stdin=far, stdout=far, cwd=tmp_path), near, far:
        assert near.recv(7) == b"@ready\n"
        board = Board("emulated", Link(near, str))
        board.link.close()
    assert board.architecture == "aarch64" and "asimddp" in board.features


def test_a_picture_is_preprocessed(bundled, tmp_path):
    (tmp_path / "one colour.ppm").write_bytes(b"P6\n# a comment\n6 4\n255\n" + bytes(COLOUR) * 24)
    result_of(bundled() / "run", "--image=one colour.ppm", "--save-output=y.npy")
    np.testing.assert_allclose(np.load("y.npy"), tiny_scores(COLOUR), rtol=1e-5)


@pytest.mark.parametrize("name", ["weights.bin", "golden.bin", "model.bin"])
def test_a_changed_file_fails_and_a_cut_off_one_is_refused(name, bundled):
    file = (folder := bundled()) / name
    content = bytearray(file.read_bytes())
    content[300] ^= 0x40
    file.write_bytes(content)
    changed = start(folder / "run")
    assert changed.returncode == 1 and "Test FAILED" in changed.stdout
    file.write_bytes(content[:-9])
    cut_off = start(folder / "run")
    assert cut_off.returncode == 2 and name in cut_off.stderr


def test_a_wrong_answer_fails_even_with_sound_files(bundled, monkeypatch):
    write_model(residual_network()[0], "small.tflite")
    spoil_layer(monkeypatch, "conv_5", gain=1.001)
    done = start(bundled(model="small.tflite") / "run")
    assert done.returncode == 1 and "Test FAILED" in done.stdout and not done.stderr


@pytest.mark.parametrize(
    ("flag", "complaint"),
    [
        ("--input=shape.npy", "shape"),
        ("--input=short.npy", "cut off"),
        ("--input=absent.npy", "absent.npy"),
        ("--image=small.ppm", "small.ppm"),
        ("--save-output=bundle/weights.bin", "would replace"),
        ("--threads=many", "no whole number"),
        ("--target=cl", "no flag"),
    ],
)
def test_bad_input_is_refused(flag, complaint, bundled, tmp_path):
    np.save("shape.npy", np.zeros((1, 3, 6, 4), "f"))
    np.save("short.npy", np.zeros((1, 3, 4, 6), "f"))
    (tmp_path / "short.npy").write_bytes((tmp_path / "short.npy").read_bytes()[:-4])
    (tmp_path / "small.ppm").write_bytes(b"P6 2 1 255\nabc")
    done = start(bundled() / "run", flag)
    assert done.returncode == 2 and complaint in done.stderr


def test_a_users_input_passes_only_if_the_golden_does(bundled, monkeypatch):
    np.save("x.npy", np.ones((1, 3, 4, 6), "f"))
    result = result_of(bundled() / "run", "--input=x.npy", "--save-output=y.npy")
    assert result["input"] == "tensors" and result["match"]["matches"] == 3
    np.testing.assert_allclose(np.load("y.npy"), tiny_scores((1, 1, 1)), rtol=1e-5)
    graph, feed = residual_network()
    write_model(graph, "small.tflite")
    np.save("x.npy", 2 * feed[0])
    spoil_layer(monkeypatch, "conv_3")
    done = start(bundled(model="small.tflite", folder="spoilt") / "run", "--input=x.npy")
    assert done.returncode == 1 and "Test passed" not in done.stdout


def test_run_replaces_only_files_of_the_kind_that_it_writes(bundled, cli):
    run = bundled() / "run"
    cli("inspect tiny.onnx --json=other.json")
    shutil.make_archive("papers", "zip", "bundle/include")
    shutil.move("papers.zip", "papers.npz")
    shutil.copy("tiny.onnx", "mine.onnx")
    foreign = "--json=other.json --json=mine.onnx --save-output=mine.onnx --save-output=papers.npz"
    for flag in foreign.split():
        before = (file := Path(flag.partition("=")[2])).read_bytes()
        done = start(run, flag)
        assert (done.returncode, file.read_bytes()) == (2, before) and "--force" in done.stderr
    assert start(run, "--json=mine.onnx", "--force").returncode == 0
    cli("run tiny.onnx --json=python.json")
    Path("empty.json").touch()
    np.savez("arrays.npz", a=np.zeros(2), b=np.ones(3))
    own = "--json=python.json --json=mine.onnx --json=empty.json --save-output=arrays.npz"
    for flag in [*own.split(), "--save-output=y.npy", "--save-output=y.npy"]:
        assert start(run, flag).returncode == 0, flag
    assert cli("run tiny.onnx --json=empty.json").status == 0


@pytest.mark.parametrize(
    ("mistake", "named"), [("--input=absent.npy", "absent"), ("--threds=2", "threds")]
)
def test_a_refused_run_leaves_no_old_pass(mistake, named, bundled):
    run = bundled() / "run"
    assert start(run, "--json=r.json").returncode == 0
    assert start(run, mistake, "--json", "r.json").returncode == 2
    left = json.loads(Path("r.json").read_text())
    assert left["passed"] is False and named in left["error"]
    assert start(run, "--json=r.json").returncode == 0


@pytest.mark.parametrize("is_computed", [False, True])
def test_an_index_past_the_end_is_refused(is_computed, bundled, tmp_path):
    s, table = Sketch(), np.arange(20, dtype="f").reshape(5, 4)
    given = s.input(3, values=np.zeros(3, np.int64))
    picked = s.Gather(table, s.Abs(given) if is_computed else given)
    (tmp_path / "m.onnx").write_bytes(s.model(s.Relu(picked)).SerializeToString())
    np.save("good.npy", np.array([4, 0, 2]))
    np.save("bad.npy", np.array([1, 5, 2]))
    run = bundled("--input=good.npy", "m.onnx") / "run"
    result_of(run, "--save-output=y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), table[[4, 0, 2]])
    done = start(run, "--input=bad.npy")
    assert done.returncode == 2 and "The value is 5." in done.stderr


def test_a_program_written_for_version_0_1_still_works(bundled):
    """It is that version's example, built with that version's header and with today's."""
    needs("cc")
    old, folder = Path(__file__).with_name("version_0_1"), bundled("--name=tiny")
    Path("old.c").write_text((old / "example.c").read_text().replace("NAME_", "tiny_"))
    for headers in (old, folder / "include"):
        words = "-Wall", "-Werror", f"-I{headers}", "old.c", folder / "lib/libtiny_network.a"
        built = start("cc", *words, "-pthread")
        assert built.returncode == 0, built.stderr
        assert start("./a.out", folder).stdout.endswith(": 3 values of float32\n")


def test_a_fallback_node_is_refused_by_name(cli, tmp_path):
    s = Sketch()
    (tmp_path / "m.onnx").write_bytes(s.model(s.Hardmax(s.input(2, 5))).SerializeToString())
    outcome = cli("bundle m.onnx -o bundle")
    assert outcome.status == 2 and "Hardmax" in outcome.err
    assert not (tmp_path / "bundle").exists()


def test_ssds_raw_outputs_stay_beside_its_decoder(cli, tmp_path):
    facts = cli("bundle ssd_mobilenet -o bundle --json=-").json
    assert not facts["left_to_caller"] and len(facts["outputs"]) == 3
    assert result_of(tmp_path / "bundle/run")["match"]["passed"]


def test_a_users_file_is_not_replaced(bundled, cli, tmp_path):
    (bundled() / "notes.txt").write_text("mine")
    assert (bundled("--type=F16") / "notes.txt").read_text() == "mine"
    (tmp_path / "Makefile").write_text("mine")
    assert cli("bundle tiny.onnx -o .").status == 2
    assert (tmp_path / "Makefile").read_text() == "mine"


def test_an_edited_example_is_kept_unless_forced(bundled, cli):
    example = bundled() / "example.c"
    ours = example.read_text()
    example.write_text("mine")
    assert cli(f"bundle tiny.onnx -o {example.parent}").status == 2
    assert example.read_text() == "mine"
    assert (bundled("--force") / "example.c").read_text() == ours


def test_a_cl_bundle_agrees(bundled, system_opencl):
    result = result_of(bundled("--target=cl", "lenet") / "run", "--profile")
    assert result["target"] == "cl" and result["match"]["passed"] and result["profile"]


def test_a_cl_bundle_for_a_mali_links_with_an_old_glibc(bundled):
    program = (bundled("--machine=cortex-a76 --gpu=mali-g610") / "run").read_bytes()
    assert b"ld-linux-aarch64" in program
    assert {part[:2] for part in program.split(b"GLIBC_2.")[1:]} == {b"17"}


TWO_THREADS = r"""
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include "graph_bundle.h"
extern const ge_network m_network, second_network;

static void *work(void *name) {
    ge_model *model;
    const ge_network *network = strcmp(name, "first") ? &second_network : &m_network;
    if (ge_create(network, name, &(ge_options){.threads = 2}, &model)) exit(3);
    size_t bytes = ge_output(model, 0)->bytes;
    void *x = calloc(1, ge_input(model, 0)->bytes), *y = malloc(bytes), *again = malloc(bytes);
    void *spare = malloc(ge_output(model, ge_output_count(model) - 1)->bytes);
    if (ge_run(model, (const void *[]){x}, (void *[]){y, spare})) exit(4);
    for (int i = 0; i < 50; i++)
        if (ge_run(model, (const void *[]){x}, (void *[]){again, spare}) || memcmp(y, again, bytes))
            exit(5);
    free(x), free(y), free(again), free(spare), ge_destroy(model);
    return NULL;
}

int main(void) {
    pthread_t other;
    ge_model *model;
    if (ge_create(&m_network, "second", NULL, &model) != GE_BAD_FILE) return 6;
    pthread_create(&other, NULL, work, "second");
    work("first");
    return pthread_join(other, NULL);
}
"""


def test_two_bundles_run_side_by_side_under_the_sanitisers(bundled, sanitized, tmp_path):
    (tmp_path / "first").symlink_to(sanitized)
    second = bundled("--name=second", "lenet", "second") / "lib/libsecond_network.a"
    (tmp_path / "two.c").write_text(TWO_THREADS)
    words = "-Ifirst/include", "two.c", sanitized / "build/libm_network.a", second, "-pthread"
    built = start("cc", *SANITIZE, *words)
    assert built.returncode == 0, built.stderr
    done = start("./a.out")
    assert (done.returncode, done.stderr) == (0, "")


def test_the_example_of_a_model_that_takes_no_picture_runs_it_on_tensors(bundled, tmp_path):
    needs("cc")
    s = Sketch()
    (tmp_path / "m.onnx").write_bytes(s.model(s.Relu(s.input(2, 5))).SerializeToString())
    folder = bundled("--name=m", "m.onnx")
    words = f"-I{folder}/include", folder / "example.c", folder / "lib/libm_network.a", "-pthread"
    assert start("cc", "-Wall", "-Werror", *words).returncode == 0
    assert start("./a.out", folder).stdout.endswith(": 10 values of float32\n")
    assert "is no picture" in start(folder / "run", "--image=any.png").stderr


@pytest.mark.parametrize("name", ["suppressing_tail.onnx", "two_classes_a_box.tflite"])
def test_a_bundle_suppresses_boxes_and_says_how_many_are_left(name, bundled, tmp_path):
    path = Path(__file__).parents[1] / "faults" / name
    flags = f"--input={path.with_suffix('.in.npz')} --deviation=255 --machine=cortex-a53"
    folder = bundled(flags, path)
    saved = tmp_path / "out.npz"
    assert result_of(*emulating("cortex-a53", folder), f"--save-output={saved}")["match"]["passed"]
    (rows, *_, count), (expected, *_) = (
        [*np.load(file).values()] * 2 for file in (saved, path.with_suffix(".expected.npz"))
    )
    length = expected.shape[1]
    np.testing.assert_allclose(rows[:, :length], expected, atol=1e-5)
    assert count == (length if name.endswith(".onnx") else 3) and not rows[:, length:].any()
