"""Transformers in 8 bits, with scales that are chosen as they run, and the check of them."""

from dataclasses import replace

import numpy as np
import pytest

import graph_examples as ge
from graph_examples.backends.neon import NeonCompiler
from graph_examples.cli import main
from graph_examples.graph import Quantization, ops
from graph_examples.graph.rewrite import substitute
from tests.onnx_format.models import Sketch, run_in_runtime

WIDTH = 32
INT8 = {"data_type": "QASYMM8_SIGNED"}


def transformer(folder, hidden_channel=0.0):
    """Save one block, and give its path and its sketch.

    `up` takes no notice of its first input channel, to which `hidden_channel` is added.
    """
    s = Sketch()
    x = s.input(1, 6, WIDTH, declared=(1, "tokens", WIDTH))

    def dense(x, name, weights=None):
        return s.MatMul(x, s.filters(WIDTH, WIDTH) if weights is None else weights, name=name)

    normal = s.LayerNormalization(x, np.ones(WIDTH, np.float32))
    query, key, value = (dense(normal, name) for name in ("query", "key", "value"))
    scores = s.Mul(s.MatMul(query, s.Transpose(key, perm=[0, 2, 1])), WIDTH**-0.5)
    y = s.Add(x, s.MatMul(s.Softmax(scores), value))
    offsets, up = np.zeros(WIDTH, np.float32), s.filters(WIDTH, WIDTH)
    offsets[0], up[0] = hidden_channel, 0
    model = s.model(dense(s.Relu(dense(s.Add(y, offsets), "up", up)), "down"))
    (path := folder / "block.onnx").write_bytes(model.SerializeToString())
    return path, s


def dynamic_layers(model):
    return [node.name for node in model.graph.nodes if ops.dynamic_span(node.op)]


def load(path, **options):
    return ge.load(path, input_shapes={None: (1, 6, WIDTH)}, **options)


def test_quiet_tokens_survive_beside_a_loud_one_with_no_samples_and_at_any_length(tmp_path, capsys):
    path, s = transformer(tmp_path)
    model = load(path, **INT8)
    assert dynamic_layers(model) == ["query", "key", "value", "up", "down"]
    with ge.prepare(model, "ref") as session:
        for tokens in (6, 11):
            x = s.random(1, tokens, WIDTH)
            x[0, 0] *= 300
            (ours,), (exact,) = session.run(x), run_in_runtime(path, [x])
            errors = np.linalg.norm(ours - exact, axis=2) / np.linalg.norm(exact, axis=2)
            assert 0.001 < errors.max() < 0.04
    ge.export(model, tmp_path / "block.tflite")
    assert "WARNING" not in capsys.readouterr().err


def test_the_input_gives_an_open_length_unless_scales_are_set_beforehand(tmp_path, capsys):
    path, s = transformer(tmp_path)
    np.save(tensor := tmp_path / "x.npy", s.random(1, 9, WIDTH))
    line = ["run", str(path), f"--input={tensor}", "--type=QASYMM8", "--target=ref"]
    assert main(line) == 0 and f"(1, 9, {WIDTH})" in capsys.readouterr().out
    assert main([*line, "--io-type=QASYMM8"]) == 2 and "--input-shape" in capsys.readouterr().err


def test_named_layers_stay_float(tmp_path):
    model = load(transformer(tmp_path)[0], keep_float=["key", "d*"], **INT8)
    assert dynamic_layers(model) == ["query", "value", "up"]


def test_samples_find_the_layer_that_must_stay_float(tmp_path):
    path, s = transformer(tmp_path, hidden_channel=500.0)
    samples = [[s.random(1, 6, WIDTH)] for _ in range(4)]
    assert load(path, calibration=samples, **INT8).precision.widened == ("up",)


def test_so_does_the_input_and_a_golden_gives_the_same_model_again(cli, tmp_path):
    path, s = transformer(tmp_path, hidden_channel=300.0)
    np.save("x.npy", s.random(1, 6, WIDTH))
    flags = f"{path} --input-shape=1,6,{WIDTH} --type=QASYMM8"
    for given, is_widened in (("--input=x.npy", True), ("", False)):
        assert ("stay in F32" in cli(f"golden {flags} {given} -o g{is_widened}").err) == is_widened
        files = f"--input=g{is_widened}/input.npy --reference=g{is_widened}/expected.npy"
        run = cli(f"run {flags} {files} --target=ref")
        assert (run.status, "stay in F32" in run.err) == (0, is_widened)


def test_8_bit_ends_need_scales_that_are_set_beforehand(tmp_path):
    path, s = transformer(tmp_path)
    model = load(path, io_type="QASYMM8", calibration=[s.feed], min_agreement=0.5, **INT8)
    assert (dynamic_layers(model), model.inputs[0].dtype) == ([], np.uint8)


def test_an_export_is_8_bit_unless_another_type_is_asked_for(tmp_path):
    ge.export(load(transformer(tmp_path)[0], **INT8), path := tmp_path / "block.tflite")
    for options in ({}, INT8):
        model = ge.load(path, **options)
        assert (model.data_type, len(dynamic_layers(model))) == ("QASYMM8_SIGNED", 5)
    for data_type in ("F32", "F16"):
        model = ge.load(path, data_type=data_type)
        assert (model.data_type, dynamic_layers(model)) == (data_type, [])


@pytest.mark.parametrize(("gain", "status"), [(1, 0), (1.002, 1)])
def test_a_run_finds_a_fault_that_is_smaller_than_the_rounding(
    gain, status, tmp_path, monkeypatch, capsys
):
    def compile_with_one_filter_off(compiler, graph, sound=NeonCompiler.compile):
        weights = next(node for node in graph.nodes if node.name == "key").operand("weights")
        first, *others = weights.quantization.scales
        spoilt = replace(weights, quantization=Quantization((gain * first, *others)))
        return sound(compiler, substitute(graph, lambda x: spoilt if x is weights else x))

    monkeypatch.setattr(NeonCompiler, "compile", compile_with_one_filter_off)
    flags = f"--input-shape=1,40,{WIDTH}", "--type=QASYMM8_SIGNED"
    assert main(["run", str(transformer(tmp_path)[0]), *flags]) == status
    assert status or "checked one by one" in capsys.readouterr().out
