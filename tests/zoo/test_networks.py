from dataclasses import replace

import numpy as np
import pytest

import graph_examples as ge
from graph_examples import deepspeech_v0_4_1, zoo
from graph_examples.model.feeding import random_inputs

SMALL = {"image_width": 12, "image_height": 10}


def run(model, *inputs, target="ref"):
    with ge.prepare(model, target, fallback=False) as session:
        return session.run(*inputs)


def test_the_zoo_has_compute_librarys_examples_and_four_of_timms():
    assert len(zoo.names()) == 28
    assert [zoo.find(name).name for name in zoo.names()] == zoo.names()
    others = [name for name in zoo.names() if not zoo.find(name).acl]
    assert others == ["convnext", "mobilenet_v3", "resnet18", "vit"]
    with pytest.raises(ge.InputError, match="Did you mean resnext50"):
        zoo.find("resnext_50")


def test_descriptions_count_work_and_parameters():
    vgg, resnext = zoo.describe("vgg16"), zoo.describe("resnext50")
    assert (vgg.parameters, round(vgg.gflop, 1)) == (138_357_544, 30.9)
    assert (round(resnext.gflop, 2), resnext.variants) == (8.46, ("acl", "timm"))
    assert zoo.describe("edsr").types == ("QASYMM8",)


@pytest.mark.parametrize(
    ("name", "extras"),
    [
        ("lenet", {}),
        ("shufflenet", {}),
        ("resnet12", SMALL),
        ("vgg_vdsr", SMALL),
        ("inception_resnet_v1", {"image_width": 107, "image_height": 107}),
        *(pytest.param(name, {}, marks=pytest.mark.slow) for name in ("resnet50", "mobilenet_v2")),
    ],
)
def test_seeded_activations_neither_die_nor_leave_half_precision(name, extras, capsys):
    model = ge.load(name, weights="random", **extras)
    assert "outputs mean nothing" in capsys.readouterr().err
    assert (model.weights.source, model.labels) == ("synthetic", None)
    with ge.prepare(model, "ref") as session:
        layers = session.trace(ge.preprocess(model, "cat.ppm"))
        weighted = [node.name for node in session.graph.nodes if node.flops]
    sizes = [np.sqrt(np.mean(np.square(layers[name]))) for name in weighted]
    assert min(sizes) > 0.05 and max(sizes) < 5


def test_seeded_weights_are_the_same_every_time():
    first, second = (ge.load("lenet", weights="random") for _ in range(2))
    assert first.weights.digest == second.weights.digest
    np.testing.assert_array_equal(*(run(m, *random_inputs(first))[0] for m in (first, second)))


@pytest.mark.parametrize(
    "name", ["squeezenet_v1_1", pytest.param("ssd_mobilenet", marks=pytest.mark.slow)]
)
def test_batch_four_gives_what_batch_one_gives(name):
    four, one = (ge.load(name, weights="random", batches=batches) for batches in (4, 1))
    (x,) = random_inputs(four)
    x *= np.float32([1, 0.5, -1, 0.1]).reshape(4, 1, 1, 1)
    (together,) = run(four, x, target="neon")
    with ge.prepare(one, "neon") as session:
        apart = np.concatenate([session.run(row[None])[0] for row in x])
    if one.task == "detect":
        together, apart = together[..., 1:], apart[..., 1:]  # The first column numbers the image.
    assert not np.allclose(apart[0], apart[3], rtol=1e-2)
    np.testing.assert_allclose(together, apart, rtol=1e-3, atol=1e-4 if one.head else 1e-6)


def write_deepspeech(folder, hidden):
    random = np.random.default_rng(0)
    shapes = {
        "input_values_x16": (16, 19, 26),
        "h1_transpose": (hidden, 494),
        **dict.fromkeys(("h2_transpose", "h3_transpose", "h5_transpose"), (hidden, hidden)),
        "h6_transpose": (29, hidden),
        "rnn_lstm_cell_kernel_transpose": (4 * hidden, 2 * hidden),
        "rnn_lstm_cell_MatMul_bias": (4 * hidden,),
        **{f"MatMul{n}_bias": (hidden,) for n in ("", "_1", "_2", "_3")},
        "MatMul_4_bias": (29,),
        "zeros": (hidden,),
        "ones": (hidden,),
    }
    files = {}
    folder.mkdir(parents=True)
    for name, shape in shapes.items():
        spread = np.sqrt(12 / shape[1]) if len(shape) == 2 else 8 if len(shape) == 3 else 0.5
        files[name] = (random.random(shape, np.float32) * 2 - 1) * np.float32(spread)
        np.save(folder / name, files[name])
    return files


def numpy_deepspeech(f):
    def dense(x, weights, bias):
        return x @ f[f"{weights}_transpose"].T + f[f"{bias}_bias"]

    def sigmoid(x):
        return 0.5 + np.tanh(x / 2) / 2

    x = f["input_values_x16"].reshape(16, 494)
    for weights, bias in (("h1", "MatMul"), ("h2", "MatMul_1"), ("h3", "MatMul_2")):
        x = dense(x, weights, bias).clip(0, 20)
    assert x.max() == 20
    c = h = f["zeros"]
    steps = []
    for row in x:
        gates = dense(np.concatenate([row, h]), "rnn_lstm_cell_kernel", "rnn_lstm_cell_MatMul")
        i, g, forget, o = np.split(gates, 4)
        c = sigmoid(forget + f["ones"]) * c + sigmoid(i) * np.tanh(g)
        h = sigmoid(o) * np.tanh(c)
        steps.append(h)
    logits = dense(dense(np.array(steps), "h5", "MatMul_3").clip(0, 20), "h6", "MatMul_4")
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)


@pytest.mark.parametrize(
    ("hidden", "target"),
    [(24, "ref"), (24, "cpu"), (24, "neon"), pytest.param(2048, "neon", marks=pytest.mark.slow)],
)
def test_deepspeech_agrees_with_a_numpy_lstm(hidden, target, tmp_path):
    expected = numpy_deepspeech(write_deepspeech(tmp_path / "cnn_data/deepspeech_model", hidden))
    example = deepspeech_v0_4_1.example(zoo.Request())
    resized = replace(example, build=lambda graph: deepspeech_v0_4_1.build(graph, hidden))
    model = ge.load(zoo.Network(name="deepspeech", acl=resized), data=tmp_path)
    (actual,) = run(model, np.load(model.default_input), target=target)
    assert np.linalg.norm(actual - expected) <= 1e-4 * np.linalg.norm(expected)
    recurrent = {node.inputs[1] for node in model.graph.nodes if node.name.endswith("recurrent")}
    assert len(recurrent) == 1


def test_edsr_reads_compute_librarys_files_and_follows_its_float_meaning(tmp_path):
    folder, random = tmp_path / "cnn_data/edsr_model", np.random.default_rng(0)
    folder.mkdir(parents=True)

    def save(name, shape, low, high, dtype=np.uint8):
        np.save(folder / name, values := random.integers(low, high, shape).astype(dtype))
        return values.astype(float)

    def conv(x, name, filters, scale, zero, input_scale):
        weights = save(
            f"{name}_FakeQuantWithMinMaxVars", (filters, 3, 3, x.shape[-1]), zero - 90, zero + 91
        )
        bias = save(f"{name}_Conv2D_bias", filters, 0, 9000, np.int32) * input_scale / 1000
        windows = np.lib.stride_tricks.sliding_window_view(
            np.pad(x, ((1, 1), (1, 1), (0, 0))), (3, 3), (0, 1)
        )
        return (np.tensordot(windows, weights - zero, ((3, 4, 2), (1, 2, 3))) + bias) * scale / 1000

    from graph_examples.edsr import BLOCKS

    pixels = random.integers(0, 256, (1, 3, 5, 4)).astype(np.uint8)
    first = x = conv(pixels[0].transpose(1, 2, 0) / 255, "pre_residual", 256, 0.43896, 127, 3.9216)
    scale = 3.33706
    for k, (weights, _, _, total) in enumerate(BLOCKS):
        y = save(f"mul_{k}_y" if k else "mul_y", (), 250, 256) / 2550
        x, scale = x + y * conv(x, f"block_{k}_1", 256, *weights, scale), total[0]
    x = first + conv(x, "post_residual", 256, 0.36425, 129, scale)
    x = conv(x, "pre_upscale", 12, 0.45558, 128, 6.5071).clip(-26 * 0.0050136, None)
    kernel = save("upscale_net_FakeQuantWithMinMaxVars_transposed", (3, 2, 2, 12), 0, 160) - 1
    real = np.einsum("yxc,oijc->oyixj", x, kernel * 0.003935332).reshape(1, 3, 10, 8)
    model = ge.load("edsr", data=tmp_path, image_height=5, image_width=4)
    (actual,) = run(model, pixels)
    expected = (real / 0.004990962 + 26).clip(0, 255)
    assert (model.data_type, actual.dtype) == ("QASYMM8", np.uint8)
    assert np.linalg.norm(actual - expected) < 0.2 * np.linalg.norm(expected - expected.mean())


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("edsr", {"data_type": "F32"}, "8-bit model"),
        ("mobilenet_v2", {"data_type": "QASYMM8", "data": "."}, "TFLite original"),
        ("ssd_mobilenet", {"data_type": "QASYMM8", "data": "."}, "TFLite original"),
        ("resnet18", {"data": "."}, "Compute Library has no resnet18"),
        ("lenet", {"weights": "pretrained"}, "no published checkpoint"),
        ("lenet", {"weights": "random", "data": "."}, "Give only one"),
        ("lenet", {"batches": 0}, "from 1 to 1,024"),
        ("lenet", {"batches": 1025}, "from 1 to 1,024"),
        ("lenet", {"image_width": 9}, "has no `image_width`"),
        ("srcnn955", {"image_width": 0}, "from 1 to"),
        ("srcnn955", {"image_width": 10**7}, "to 16,384"),
        ("inception_resnet_v1", {"image_width": 20}, "larger than"),
        ("mobilenet", {"model_id": 1, "weights": "pretrained"}, "`model_id`"),
    ],
)
def test_requests_that_cannot_be_met_are_refused(name, settings, message):
    with pytest.raises(ge.InputError, match=message):
        ge.load(name, **settings)


def test_flags_shape_the_networks():
    assert ge.load("mobilenet", model_id=1).graph.inputs[0].shape == (1, 3, 160, 160)
    assert ge.load("ssd_mobilenet", topk=7, batches=2).graph.outputs[0].shape == (2, 7, 7)
    assert ge.load("srcnn955", **SMALL).graph.outputs[0].shape == (1, 3, 10, 12)
    heads = [tensor.shape for tensor in ge.load("yolov3").graph.outputs]
    assert heads == [(1, 255, cells, cells) for cells in (19, 38, 76)]
