"""Models that keep state, against LiteRT over consecutive runs."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import graph_examples as ge
from graph_examples.runtime.in_place import InPlaceRun
from graph_examples.support.errors import InputError
from tests.cli.conftest import cli  # noqa: F401
from tests.runtime.stateful import File, delay_line, frames_for, int8_lstm, litert_outputs

FAULTS = Path(__file__).parents[1] / "faults"
FILES = {
    "variables": delay_line,
    "int8 variables": partial(delay_line, kind="int8"),
    "lstm": lambda _: FAULTS / "keras_lstm.tflite",
    "int8 lstm": int8_lstm,
}


def assert_follows_litert(path, target, count=6, **options):
    model = ge.load(path)
    frames = frames_for(model, count)
    expected = litert_outputs(path, frames)
    with ge.prepare(model, target, **options) as session:
        assert session.keeps_state
        for _ in range(2):
            outputs = [session.run(frame)[0] for frame in frames]
            np.testing.assert_allclose(outputs, expected, 0, 1e-5)
            session.reset()
        return session


@pytest.mark.parametrize("target", ["neon", "cl", "ref", "cpu", "litert"])
@pytest.mark.parametrize("name", FILES)
def test_state_carries_over_until_a_reset(name, target, tmp_path):
    assert_follows_litert(FILES[name](tmp_path / "m.tflite"), target, fallback=False)


@pytest.mark.parametrize(
    "form",
    [
        {"time_major": True},
        {"features": 700},
        {"cell_scale": 2**-14, "clip": 0.0},
        {"cell_scale": 2**-10, "clip": 0.5},
        {"x_scale": 0.3},
    ],
    ids=str,
)
def test_an_int8_lstm_has_litert_s_bits(form, tmp_path):
    assert_follows_litert(int8_lstm(tmp_path / "m.tflite", **form), "ref", 40)


def test_variables_stay_ours_beside_an_operator_that_we_lack(tmp_path):
    session = assert_follows_litert(delay_line(tmp_path / "m.tflite", last="ATAN2"), "neon")
    assert session.fallback_operators == ["ATAN2"] and len(session.state) == 2


def test_dtln_has_litert_s_bits(shared):
    assert_follows_litert(shared / "models/dtln_int8.tflite", "neon", 100, fallback=False)


@pytest.mark.parametrize("target", ["neon", "cl", "litert"])
def test_a_reference_is_of_the_first_run_however_many_were_timed(target, cli):  # noqa: F811
    stem = FAULTS / "keras_lstm"
    files = f"--input={stem}.in.npz --reference={stem}.expected.npz"
    result = cli(
        f"run {stem}.tflite {files} --target={target} --no-fallback --iterations=3 --json=-"
    )
    assert result.status == 0 and result.json["match"]["passed"] and result.json["check"]["passed"]


def test_a_trace_and_a_benchmark_start_from_a_reset_state(tmp_path):
    model = ge.load(path := delay_line(tmp_path / "m.tflite"))
    frames = frames_for(model, 3)
    (first,) = litert_outputs(path, frames[:1])
    with ge.prepare(model) as session:
        for frame in frames:
            session.run(frame)
        np.testing.assert_array_equal(ge.time_runs(session, frames[0]).outputs[0], first)
        np.testing.assert_array_equal(session.trace(frames[0])[model.outputs[0].name], first)


@pytest.mark.parametrize("flags", ["", "--compare-with=ref"])
@pytest.mark.parametrize("name", FILES)
@pytest.mark.slow
def test_state_that_is_not_carried_over_fails(name, flags, cli, tmp_path, monkeypatch):  # noqa: F811
    line, start = f"run {FILES[name](tmp_path / 'm.tflite')} {flags}", InPlaceRun.__init__

    def forgetful(self, *given):
        start(self, *given)
        self._moves.pop()

    with monkeypatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path))
        patch.setattr(InPlaceRun, "__init__", forgetful)
        assert cli(line).status == 1
    assert "Test passed" in cli(line).out


def test_a_profile_or_a_look_leaves_the_state_as_it_is(tmp_path):
    model = ge.load(path := int8_lstm(tmp_path / "m.tflite"))
    frames = frames_for(model, 5)
    with ge.prepare(model) as session:
        for frame, expected in zip(frames, litert_outputs(path, frames), strict=True):
            np.testing.assert_array_equal(session.run(frame)[0], expected)
            session.profile(frames[0])
            session.state[0].fill(0)


def test_state_carries_over_between_sequences_of_other_lengths(tmp_path):
    model = schema.ModelT.InitFromPackedBuf((FAULTS / "keras_lstm.tflite").read_bytes())
    main, file = model.subgraphs[0], File()
    main.tensors[main.inputs[0]].shapeSignature = [1, -1, 4]
    file.model = model
    model = ge.load(path := file.save(tmp_path / "m.tflite"))
    frames = frames_for(model, 3)
    with ge.prepare(model, fallback=False) as session:
        chunks = np.split(np.concatenate(frames, axis=1), [5, 7, 12], axis=1)
        outputs = np.concatenate([session.run(chunk.copy())[0] for chunk in chunks], axis=1)
    expected = np.concatenate(litert_outputs(path, frames), axis=1)
    np.testing.assert_allclose(outputs, expected, 0, 1e-5)


def test_state_is_neither_narrowed_nor_exported(tmp_path):
    with pytest.raises(InputError, match="keeps state"):
        ge.load(FAULTS / "keras_lstm.tflite", data_type="F16")
    with pytest.raises(InputError, match="keeps state"):
        ge.export(ge.load(FAULTS / "keras_lstm.tflite"), tmp_path / "m.onnx")
