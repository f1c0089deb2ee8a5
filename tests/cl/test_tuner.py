"""The search, and the file that keeps its winners."""

import json
from contextlib import suppress
from dataclasses import replace
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graph_examples.backends.base import Options
from graph_examples.backends.cl import lowering, tuner, tuner_file
from graph_examples.backends.cl.plans import ConvPlan, default_plan, plans_by_method
from graph_examples.backends.cl.program import ClProgram
from graph_examples.backends.cl.tiles import Tile, find_family
from graph_examples.graph import ops
from graph_examples.graph.views import find_views
from graph_examples.runtime import Session
from graph_examples.support.errors import InputError
from tests.backends import cases
from tests.backends.agreement import assert_agrees_with_ref

GRAPH, FEED = cases.build(cases.conv((1, 6, 6, 8), 8), "float32")
LAYER = lowering.Convolution.place(GRAPH.nodes[0], find_views(GRAPH))
TUNE = {"tuner": True, "tuner_mode": "rapid", "cl_tiles": "bifrost", "threads": 0}
SAMPLE = {"a device": {"a layer": ConvPlan("gemm", Tile(4, 1, 4, 4), 4, 64)}}


def kernel_of(**options):
    with Session(GRAPH, "cl", Options(cl_tiles="bifrost", **options), fallback=False) as session:
        return session.profile(*FEED)[1].kernel


def trial(opened, layer):
    load = partial(ClProgram, replace(opened, use_cache=False))
    return tuner.Trial(opened.compiler(Options()), layer, load)


@pytest.fixture
def four_pixels_win(opened, monkeypatch):
    """A clock by which the second choice of tile is the fastest."""
    monkeypatch.setattr(
        tuner,
        "layer_milliseconds",
        lambda ready, feed: 2 - ("4×4" in ready.profile(feed)[1].kernel),
    )


def test_winner_is_kept_beside_other_devices_and_reused(tmp_path, four_pixels_win, monkeypatch):
    path = tmp_path / "tuned.json"
    path.write_bytes(tuner_file.encode(SAMPLE))
    assert kernel_of(tuner_file=path) == "gemm 2×4"
    assert_agrees_with_ref(GRAPH, FEED, "cl", tuner_file=path, **TUNE)
    assert tuner_file.read(path).items() > SAMPLE.items()
    monkeypatch.setattr(tuner, "Trial", pytest.fail)
    assert kernel_of(tuner_file=path) == kernel_of(tuner_file=path, tuner=True) == "gemm 4×4"

    # An edited plan of no sound size does not reach the generator.
    path.write_text(path.read_text().replace('"gemm", 4, 1, 4', '"gemm", 9999, 1, 4'))
    assert kernel_of(tuner_file=path) == "gemm 2×4"


def released_file(path, opened, key, plan):
    """As the first release wrote it, with a tile that the search no longer tries."""
    section = f"{opened.identity}, {opened.info.compute_units} units, bifrost"
    path.write_text(json.dumps(HEADER | {"version": 1, "devices": {section: {key: plan}}}))
    return path


def test_released_winner_is_still_used(opened, tmp_path):
    key = "float32 input 1x6x6x8 weights 8x1x1x8 stride 1x1 pads 0x0x0x0 dilation 1x1"
    path = released_file(tmp_path / "old.json", opened, key, ["gemm", 1, 1, 4, 16, 16, 8])
    assert kernel_of(tuner_file=path) == "gemm 1×4"
    assert_agrees_with_ref(GRAPH, FEED, "cl", tuner_file=path, cl_tiles="bifrost", threads=0)


def test_direct_method_passes_over_a_winograd_winner(opened, tmp_path):
    graph, _ = cases.build(cases.conv((1, 6, 6, 16), 16, (3, 3)), "float32")
    key = "float32 input 1x6x6x16 weights 16x3x3x16 stride 1x1 pads 0x0x0x0 dilation 1x1"
    path = released_file(tmp_path / "old.json", opened, key, ["winograd2", 2, 1, 4, 8, 4, 32])
    bifrost = replace(opened, family=find_family("bifrost", opened.family))
    tuned, direct = [
        bifrost.compiler(Options(tuner_file=path, convolution_method=method)).compile(graph)
        for method in ("auto", "direct")
    ]
    assert "winograd" in tuned.layers[0].kernel and direct.layers[0].kernel.startswith("gemm")


def test_faster_plan_with_wrong_results_loses(opened, monkeypatch, capsys):
    right = default_plan(LAYER, opened.family)
    wrong, honest = replace(right, group=right.group + 1), lowering.kernels_for

    def faulty(layer, plan, *rest):
        negated = replace(
            layer, epilogue=replace(layer.epilogue, activation=ops.Activation("linear", -1.0))
        )
        return honest(negated if plan == wrong else layer, plan, *rest)

    clock = iter(range(1000, 0, -1))
    monkeypatch.setattr(lowering, "kernels_for", faulty)
    monkeypatch.setattr(tuner, "layer_milliseconds", lambda ready, feed: 2.0 ** next(clock))
    assert trial(opened, LAYER).fastest([right, wrong]) == right
    assert "results differ" in capsys.readouterr().err


@pytest.mark.slow
def test_every_method_agrees(opened, capsys):
    graph, _ = cases.build(cases.conv((2, 7, 6, 17), 18, (3, 3), pads=(1, 0, 2, 1)), "float32")
    layer = lowering.Convolution.place(graph.nodes[0], find_views(graph))
    plans = [plans[0] for plans in plans_by_method(layer, opened.family)]
    assert {"gemm", "sliding", "winograd2"} <= {plan.method for plan in plans}
    assert trial(opened, layer).fastest(plans) in plans
    assert capsys.readouterr().err == ""


def test_compute_librarys_file_is_left_alone(opened, tmp_path, capsys):
    path, content = tmp_path / "acl_tuner.csv", "kernel_id;lws\ngemm_mm_G610_MP4;4;1;1\n"
    path.write_text(content)
    assert_agrees_with_ref(GRAPH, FEED, "cl", tuner_file=path, **TUNE)
    assert path.read_text() == content
    assert capsys.readouterr().err.count("Compute Library's format") == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_file_survives_an_editor(encoding):
    text = json.dumps(json.loads(tuner_file.encode(SAMPLE)), indent=2).replace("\n", "\r\n")
    assert tuner_file.decode(text.encode(encoding)) == SAMPLE


def test_other_version_and_folder_are_refused(tmp_path):
    with pytest.raises(tuner_file.ForeignFileError, match="another version"):
        tuner_file.decode(tuner_file.encode(SAMPLE).replace(b'"version": 2', b'"version": 3'))
    with pytest.raises(InputError, match="no regular file"):
        tuner_file.read(tmp_path)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["gemm", ""]),
    lambda inner: st.lists(inner, max_size=7) | st.dictionaries(st.text(max_size=1), inner),
    max_leaves=9,
)
HEADER = {"format": tuner_file.FORMAT, "version": tuner_file.VERSION}


@st.composite
def damaged_files(draw):
    if draw(st.booleans()):
        part = draw(JSON)
        devices = draw(st.sampled_from([part, {"device": part}, {"device": {"layer": part}}]))
        return json.dumps(HEADER | {"devices": devices}).encode()
    content = tuner_file.encode(SAMPLE)
    start = draw(st.integers(0, len(content)))
    filler = draw(st.binary(max_size=4) | st.sampled_from([b"[" * 10**5, b"9" * 10**4, b".5"]))
    return content[:start] + filler + content[start + draw(st.integers(0, 4)) :]


@settings(max_examples=12 * settings().max_examples)
@given(damaged_files())
def test_fuzzed_file_is_read_or_refused(content):
    with suppress(tuner_file.ForeignFileError):
        winners = tuner_file.decode(content)
        assert tuner_file.decode(tuner_file.encode(winners)) == winners
