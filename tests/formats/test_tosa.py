"""TOSA export, against Arm's reference model and its serialiser."""

import json

import numpy as np
import pytest

from graph_examples.backends.ref import RefProgram
from graph_examples.formats.tosa import to_tosa
from graph_examples.formats.tosa.serializer import Block, pack
from graph_examples.support.errors import InputError
from tests.formats import graphs
from tests.formats.oracles import assert_close, run_outside, run_tosa

# These go through floats, or average codes whose sign has changed.
INEXACT = {"average_pool", "average_real_pixels", "conversions", "resizes"}
REFUSED = {"rarer_activations": "pow", "arg_maxima": "arg_max", "comparisons": "compare"}
REFUSED |= {"casts": "cast", "composed_gathers": "integer_eltwise"}
REFUSED |= {"top_k": "top_k", "prefixes": "compare", "grid_samples": "cast"}
TYPED = [(name, dtype) for name, dtype in graphs.TYPED if name not in REFUSED]
PACKINGS = {
    "BOOL": ([True, False, True], "010001"),
    "INT4": ([1, -2, 3], "e103"),
    "INT8": ([-128, 127, -1], "807fff"),
    "INT16": ([-2, 258], "feff0201"),
    "INT32": ([-2, 2**24], "feffffff00000001"),
    "INT48": ([-2, 2**40 + 1], "feffffffffff010000000001"),
    "FP16": ([1.0, -2.5], "003c00c1"),
    "BF16": ([1.0, -2.5], "803f20c0"),
    "FP32": ([1.0, -2.5], "0000803f000020c0"),
    "SHAPE": ([3, 2**33], "03000000000000000000000002000000"),
}
READ_BACK = """
import json, pathlib, subprocess, sys, ml_dtypes, numpy as np, tosa_tools
from tosa_tools import tosa_serializer as ts

folder, packings = pathlib.Path(sys.argv[1]), json.loads(sys.argv[2])
writer = ts.TosaSerializer(targetMajor=1, targetMinor=0, targetPatch=0, targetDraft=False)
types = dict(BOOL=bool, INT4="i1", INT8="i1", INT16="i2", INT32="i4", FP16="f2", FP32="f4")
for name, values in packings.items():
    array = np.array(values, ml_dtypes.bfloat16 if name == "BF16" else types.get(name, "i8"))
    writer.addConst([len(values)], getattr(ts.DType, name), array, name)
(folder / "theirs.tosa").write_bytes(writer.serialize())
schema = pathlib.Path(list(tosa_tools.__path__)[0], "bin/tosa.fbs")
flatc = pathlib.Path(sys.executable).with_name("flatc")
files = [folder / "ours.tosa", folder / "theirs.tosa"]
flags = ["--json", "--strict-json", "--defaults-json", "-o", folder, schema, "--"]
subprocess.run([flatc, *flags, *files], check=True)
"""


@pytest.mark.parametrize("dtype", PACKINGS)
def test_packing(dtype):
    values, expected = PACKINGS[dtype]
    assert pack(values, dtype).hex() == expected


def test_bfloat16_rounds_to_even_and_keeps_nan():
    assert pack([1 + 2**-8, 1 + 3 * 2**-8, np.nan], "BF16").hex() == "803f823fc07f"


def test_arm_reads_back_each_packing(tmp_path):
    block = Block()
    for dtype, (values, _) in PACKINGS.items():
        block.constant(values, dtype)
    (tmp_path / "ours.tosa").write_bytes(block.serialize([], []))
    values = json.dumps({dtype: values for dtype, (values, _) in PACKINGS.items()})
    run_outside("TOSA", "-c", READ_BACK, tmp_path, values)

    def content(name):
        graph = json.loads((tmp_path / f"{name}.json").read_text())
        main = graph["regions"][0]["blocks"][0]
        return (
            graph["version"],
            sorted(operator["op"] for operator in main["operators"]),
            {tensor["type"]: (tensor["shape"], tensor["data"]) for tensor in main["tensors"]},
            [(shape["rank"], shape["data"]) for shape in main["shapes"]],
        )

    assert content("ours") == content("theirs")
    assert len(content("ours")[2]) == len(PACKINGS) - 1


@pytest.fixture(scope="module")
def exported():
    built = {f"{name}-{dtype}": graphs.build(name, dtype) for name, dtype in TYPED}
    return {key: (to_tosa(graph), feed) for key, (graph, feed) in built.items()}


@pytest.fixture(scope="module")
def results(exported, tmp_path_factory):
    return run_tosa(tmp_path_factory.mktemp("tosa"), exported)


@pytest.mark.parametrize(("name", "operator"), REFUSED.items())
def test_what_tosa_lacks_is_refused_by_name(name, operator):
    with pytest.raises(InputError, match=f"TOSA has no operator for.* {operator} "):
        to_tosa(graphs.build(name, "float32")[0])


def test_every_layer_can_be_written(exported):
    assert {content[4:8] for content, _ in exported.values()} == {b"TOSA"}


@pytest.mark.parametrize(("name", "dtype"), TYPED)
def test_reference_model_agrees(name, dtype, results):
    graph, feed = graphs.build(name, dtype)
    expected = RefProgram(graph).run(feed)
    pairs = zip(results[f"{name}-{dtype}"], expected, strict=True)
    actual = [raw.view(like.dtype).reshape(like.shape) for raw, like in pairs]
    assert_close(actual, expected, int(name in INEXACT), 4e-3 if dtype == "float16" else 2e-5)
