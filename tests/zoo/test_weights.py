import http.server
import json
import os
import socket
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save, save_file

import graph_examples as ge
from graph_examples import zoo
from graph_examples.graph.layers import ConvolutionLayer, FlattenLayer, FullyConnectedLayer
from graph_examples.zoo import Request, catalogue, hub
from graph_examples.zoo.variants import imagenet

TINY = zoo.Network(
    name="tiny",
    acl=zoo.Example(
        lambda graph: (
            graph << ConvolutionLayer(3, 1, name="conv") << FullyConnectedLayer(2, name="fc")
        ),
        (3, 2, 2),
        folder="cnn_data/tiny",
    ),
    timm=zoo.Published(
        lambda graph, _: graph << ConvolutionLayer(3, 1, name="conv"),
        "test/tiny",
        architectures="tiny",
        classifier="fc",
        preprocessing=imagenet(0.95),
        size=2,
    ),
)
X = np.arange(12, dtype=np.float32).reshape(1, 3, 2, 2) / 8


def eighths(*shape):
    """Values that every float type holds exactly."""
    return np.random.default_rng(shape).integers(-8, 9, shape).astype(np.float32) / 8


FILES = {
    "conv_weights": eighths(3, 3, 1, 1),
    "conv_biases": eighths(3),
    "fc_weights": eighths(2, 12),
    "fc_biases": eighths(2),
}
TENSORS = {
    "conv.weight": eighths(3, 3, 1, 1),
    "conv.bias": eighths(3),
    "fc.weight": eighths(2, 3),
    "fc.bias": eighths(2),
}


def run(model):
    with ge.prepare(model, "ref") as session:
        return session.run(X)[0]


def write_tree(data, **changed):
    (data / "cnn_data/tiny").mkdir(parents=True, exist_ok=True)
    for name, values in (FILES | changed).items():
        if values is not None:
            np.save(data / "cnn_data/tiny" / name, values)
    return data


def checkpoint_output():
    features = TENSORS["conv.weight"][..., 0, 0] @ X.mean((0, 2, 3)) + TENSORS["conv.bias"]
    scores = np.exp(TENSORS["fc.weight"] @ features + TENSORS["fc.bias"])
    return scores[None] / scores.sum()


@pytest.mark.parametrize(
    "form",
    [
        np.asarray,
        np.asfortranarray,
        lambda x: x.astype(">f4"),
        np.float64,
        np.float16,
        lambda x: x[None],
    ],
)
def test_npy_files_are_read_in_any_form(form, tmp_path):
    write_tree(tmp_path, **{name: form(values) for name, values in FILES.items()})
    image = np.einsum("oc,chw->ohw", FILES["conv_weights"][..., 0, 0], X[0])
    image += FILES["conv_biases"][:, None, None]
    expected = FILES["fc_weights"] @ image.reshape(-1) + FILES["fc_biases"]
    np.testing.assert_allclose(run(ge.load(TINY, data=tmp_path))[0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"conv_weights": eighths(1, 1, 3, 3)}, r"\(1, 1, 3, 3\).*\(3, 3, 1, 1\).*HWIO"),
        ({"fc_weights": eighths(12, 2)}, r"fc_weights.npy.*\(12, 2\).*\(2, 12\).*transpose"),
        ({"fc_biases": np.zeros(2, np.uint8)}, "holds uint8"),
        ({"fc_biases": np.array([{}, {}])}, "pickled"),
        ({"conv_biases": None, "fc_weights": None}, "2 of the 4.*conv_biases.npy, fc_weights.npy"),
        (dict.fromkeys(FILES), "the folder that holds cnn_data/tiny"),
    ],
)
def test_bad_trees_are_refused_at_once(changed, message, tmp_path):
    with pytest.raises(ge.InputError, match=message):
        ge.load(TINY, data=write_tree(tmp_path, **changed))


def test_dense_weights_trained_on_nhwc(tmp_path):
    image = np.einsum("oc,chw->hwo", FILES["conv_weights"][..., 0, 0], X[0]) + FILES["conv_biases"]
    expected = FILES["fc_weights"] @ image.reshape(-1) + FILES["fc_biases"]
    nchw, nhwc = (
        ge.load(TINY, data=write_tree(tmp_path), weights_layout=x) for x in (None, "nhwc")
    )
    np.testing.assert_allclose(run(nhwc)[0], expected, atol=1e-6)
    flattened = replace(
        TINY.acl,
        build=lambda graph: (
            graph
            << ConvolutionLayer(3, 1, name="conv")
            << FlattenLayer()
            << FullyConnectedLayer(2, name="fc")
        ),
    )
    model = ge.load(replace(TINY, acl=flattened), data=tmp_path, weights_layout="NHWC")
    np.testing.assert_allclose(run(model)[0], expected, atol=1e-6)
    assert nchw.weights.digest != nhwc.weights.digest
    with pytest.raises(ge.InputError, match="files of `data`"):
        ge.load(TINY, weights="random", weights_layout="NHWC")


def test_changed_weights_change_the_digest_whatever_their_time_stamp(tmp_path):
    before = ge.load(TINY, data=write_tree(tmp_path))
    file = tmp_path / "cnn_data/tiny/fc_biases.npy"
    status = file.stat()
    write_tree(tmp_path, fc_biases=FILES["fc_biases"] + 1)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    after = ge.load(TINY, data=tmp_path)
    assert before.weights.digest != after.weights.digest
    assert before.graph.fingerprint() != after.graph.fingerprint()
    with pytest.raises(ge.InputError, match="changed after the network was loaded"):
        run(before)


def as_bfloat16(tensors):
    content = save({k: (v.view(np.uint32) >> 16).astype(np.uint16) for k, v in tensors.items()})
    length = int.from_bytes(content[:8], "little")
    header = content[8 : 8 + length].replace(b'"U16"', b'"BF16"')
    return len(header).to_bytes(8, "little") + header + content[8 + length :]


@pytest.mark.parametrize(
    "content",
    [
        save(TENSORS, {"format": "pt"}),
        save({f"module.{key}": value.astype(np.float16) for key, value in TENSORS.items()}),
        as_bfloat16(TENSORS),
    ],
    ids=["f32", "f16", "bf16"],
)
def test_checkpoints_of_any_name_and_float_type(content, tmp_path):
    (tmp_path / "any name.bin").write_bytes(content)
    model = ge.load(TINY, weights=tmp_path / "any name.bin")
    np.testing.assert_allclose(run(model), checkpoint_output(), rtol=1e-5)
    assert (model.preprocessing, model.labels) == (imagenet(0.95), None)


def test_the_configuration_sets_preprocessing_and_labels(tmp_path):
    save_file(TENSORS, tmp_path / "other.safetensors")
    settings = {
        "input_size": [3, 6, 4],
        "crop_pct": 0.5,
        "crop_mode": "squash",
        "mean": [0, 0, 1],
        "interpolation": "nearest",
    }
    config = {"architecture": "tiny", "label_names": ["no", "yes"], "pretrained_cfg": settings}
    config["model_args"] = {"drop_path_rate": 0.1, "num_classes": 2, "output_stride": 32}
    (tmp_path / "config.json").write_text(json.dumps(config))
    model = ge.load(TINY, weights=tmp_path)
    assert (model.graph.inputs[0].shape, model.labels) == ((1, 3, 6, 4), ("no", "yes"))
    found = model.preprocessing
    assert (found.crop, found.mean, found.interpolation) == (0.5, (0, 0, 255), "nearest")
    assert found.squash


@pytest.mark.parametrize(
    ("content", "config", "message"),
    [
        (b"", None, "not a safetensors file"),
        (save(TENSORS)[:-1], None, "cut off"),
        (
            save({"conv.weight": TENSORS["conv.weight"]}),
            None,
            "lacks conv.bias, fc.weight, fc.bias",
        ),
        (save(TENSORS | {"se.weight": eighths(2)}), None, "also has se.weight"),
        (save(TENSORS | {"conv.bias": eighths(4)}), None, r"conv.bias.*\(4,\).*\(3,\)"),
        (save(TENSORS | {"conv.bias": np.zeros(3, np.int8)}), None, "holds I8"),
        (save(TENSORS), "{", "config.json"),
        (save(TENSORS), "[]", "config.json"),
        (save(TENSORS), '{"std": [0, 1, 1]}', "std cannot be"),
        (save(TENSORS), '{"architecture": "tinyblur"}', "describes tinyblur"),
        (save(TENSORS), '{"model_args": {"act_layer": "gelu"}}', 'act_layer="gelu"'),
        (save(TENSORS), '{"model_args": {"output_stride": 8}}', "output_stride=8"),
        (save(TENSORS), '{"model_args": {"block_args": {"a": []}}}', "block_args"),
        (save(TENSORS), '{"model_args": [1]}', "config.json is not"),
        (save(TENSORS), '{"global_pool": "max"}', 'global_pool="max"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_checkpoints_never_fall_back(content, config, message, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(content)
    if config:
        (tmp_path / "config.json").write_text(config)
    with pytest.raises(ge.InputError, match=message):
        ge.load(TINY, weights=tmp_path)


def test_a_missing_file_is_not_looked_for_on_the_hub():
    with pytest.raises(ge.InputError, match="no file or folder"):
        ge.load(TINY, weights="absent/model.safetensors")


@pytest.fixture
def empty_hub_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)


@pytest.mark.parametrize("listening", [False, True], ids=["refused", "silent"])
def test_without_a_hub_only_auto_may_fall_back(listening, empty_hub_cache, monkeypatch, capsys):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listening:
            server.listen()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.getsockname()[1]}")
        monkeypatch.setattr(hub, "ANSWER_SECONDS", 0.2)
        model = TINY.load(Request(allow_seeded=True))
        for request in (Request(), Request(weights="pretrained", allow_seeded=True)):
            with pytest.raises(ge.InputError, match="does not answer"):
                TINY.load(request)
    assert (model.variant, model.weights.source) == ("timm", "synthetic")
    warnings = capsys.readouterr().err
    assert "Cannot download test/tiny" in warnings and "outputs mean nothing" in warnings


def test_a_download_is_digested_once_and_again_if_it_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(hub, "fetch", lambda _: tmp_path)
    (file := tmp_path / hub.WEIGHTS_FILE).write_bytes(save(TENSORS))
    first = ge.load(TINY).weights.digest
    assert first == ge.load(TINY, weights=file).weights.digest
    with monkeypatch.context() as unread:
        unread.setattr("graph_examples.zoo.checkpoint.digest_file", None)
        unread.setattr("graph_examples.zoo.sources.digest_file", None)
        assert ge.load(TINY).weights.digest == first
    (tmp_path / "new").write_bytes(save({key: value + 1 for key, value in TENSORS.items()}))
    (tmp_path / "new").replace(file)
    assert ge.load(TINY).weights.digest != first


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        found = self.path == "/test/tiny/resolve/main/model.safetensors"
        body = save(TENSORS) if found else b""
        self.send_response(200 if found else 404)
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header(*(("ETag", '"b"') if found else ("X-Error-Code", "EntryNotFound")))
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


def test_a_download_is_cached_and_then_needs_no_client(empty_hub_cache, monkeypatch, tmp_path):
    monkeypatch.setattr(catalogue, "find", lambda _: TINY)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        try:
            folder = zoo.download("tiny", tmp_path / "saved")
            with pytest.raises(
                ge.InputError, match=r"Cannot download test/absent.*404.*Check the name"
            ):
                ge.load(TINY, weights="test/absent")
        finally:
            server.shutdown()
    cached, saved = ge.load(TINY), ge.load(TINY, weights=folder)
    assert (cached.weights.source, cached.weights.digest) == ("pretrained", saved.weights.digest)
    np.testing.assert_allclose(run(cached), checkpoint_output(), rtol=1e-5)
    script = (
        "import sys; from graph_examples.zoo import hub; hub.fetch('test/tiny');"
        "sys.exit(bool({'huggingface_hub', 'urllib.request'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(ge.__file__).parents[1])


def test_a_checkpoint_that_the_client_has_is_found_without_the_hub(empty_hub_cache, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        try:
            folder = hub.fetch("test/tiny")
            (folder / hub.WEIGHTS_FILE).unlink()
            assert (hub.fetch("test/tiny") / hub.WEIGHTS_FILE).read_bytes() == save(TENSORS)
        finally:
            server.shutdown()
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "empty"))
    assert hub.fetch("test/tiny") == folder


def test_only_modules_that_define_a_network_are_listed(tmp_path, monkeypatch):
    (tmp_path / "net.py").write_text("import os\nNETWORK = None\n")
    (tmp_path / "helper.py").write_text("from graph_examples.net import NETWORK\n")
    monkeypatch.setattr(catalogue, "_FOLDER", tmp_path)
    assert zoo.names() == ["net"]
