"""The estimator. Tests that need qemu and LLVM's programs are slow ones."""

import os
import re
import shutil
import subprocess
from importlib.util import find_spec

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from graph_examples.backends.base import Options
from graph_examples.backends.neon.compiler import compile_graph
from graph_examples.backends.neon.settings import CompileSettings
from graph_examples.graph.passes import optimize
from graph_examples.model.feeding import random_inputs
from graph_examples.support import cache
from utils import peer_models
from utils.arm_cycles import comparison, executable, in_order, peers, pricing, report, tools
from utils.arm_cycles.__main__ import main
from utils.arm_cycles.comparison import Comparison
from utils.arm_cycles.ours import run_ours
from utils.arm_cycles.rows import ROWS
from utils.arm_cycles.tracing import Block
from utils.peer_engines import LiteRt

A76 = tools.CORES["cortex-a76"]
# Read now, before the tests get a cache of their own.
AARCH64_HOME = os.environ.get("AARCH64_HOME", f"{cache.folder()}_aarch64")
PIXELS, CHANNELS, FILTERS = 144, 32, 48


def needs_programs(test):
    missing = tools.missing_programs()
    return pytest.mark.slow(pytest.mark.skipif(bool(missing), reason=f"no {missing}")(test))


def write_layer(file, seed=0):
    """A 1×1 convolution, which has no way round PIXELS × CHANNELS × FILTERS multiplies."""
    weights = np.random.default_rng(seed).normal(0, 0.2, (FILTERS, CHANNELS, 1, 1))
    graph = helper.make_graph(
        [helper.make_node("Conv", ["x", "w"], ["sums"]), helper.make_node("Relu", ["sums"], ["y"])],
        "layer",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, CHANNELS, 12, 12])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [1, FILTERS, 12, 12])],
        [numpy_helper.from_array(weights.astype(np.float32), "w")],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), file)
    return str(file)


@pytest.fixture
def layer(tmp_path):
    return write_layer(tmp_path / "layer.onnx")


def encoded(text, folder):
    (folder / "code.o").write_bytes(executable.assemble(text, folder))
    command = ["llvm-objcopy-22", "-O", "binary", folder / "code.o", "-"]
    return subprocess.run(command, capture_output=True, check=True).stdout


def test_cold_blocks_cost_the_average_and_no_block_is_priced_twice(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(tools, "run", lambda *command: "a version")
    asked = []
    monkeypatch.setattr(pricing, "price", lambda codes, core: asked.extend(codes) or [5.0])
    hot, cold = b"hot!" * 10, b"cold" * 4
    blocks = [Block(0, 60, 0, hot), Block(1, 40, 64, hot), Block(1, 1, 128, cold)]
    for _ in range(2):
        found = pricing.estimate(blocks, A76)
        assert (found.instructions, found.cycles) == (1004, 502)
    assert asked == [hot]
    table = report.totals(found, "Step", lambda block: f"step|{block.span}")
    assert re.findall(r"([\d.]+)%.* (step.*) \|", table) == [
        ("59.8", r"step\|0"),
        ("40.2", r"step\|1"),
    ]
    pricing.estimate(blocks, tools.CORES["neoverse-n2"])
    assert asked == [hot, hot]


@pytest.mark.parametrize(
    ("line", "status", "text"),
    [
        (Comparison("r", "n", 9e6, {"a": 1e7, "b": 2e7}, 0.95), 0, "| 0.900 | ≤ 0.95 | met |"),
        (Comparison("r", "n", 9e6, {"a": 1e7, "b": 9e6}, 0.95), 1, "| 1.000 | ≤ 0.95 | not met |"),
        (Comparison("r", "n", 9e6, {}, 0.95), 0, "| 9.000 |  |  |  |  |"),
        (Comparison("r", "n", 9e6, {"a": 1e7}, 0.95, is_wrong=True), 1, "| wrong output |"),
    ],
)
def test_a_line_is_judged_against_the_best_peer(monkeypatch, capsys, line, status, text):
    monkeypatch.setattr(tools, "missing_programs", list)
    monkeypatch.setattr("utils.arm_cycles.__main__.compare", lambda *_: line)
    assert main(["--rows=a76-f32"]) == status
    assert capsys.readouterr().out.count(text) == len(ROWS["a76-f32"].limits)


def test_a_missing_program_or_model_is_named(monkeypatch, capsys):
    monkeypatch.setattr(tools, "missing_programs", lambda: ["ld.lld-22"])
    assert main([]) == 2
    assert "sudo apt install lld-22" in capsys.readouterr().err
    monkeypatch.setattr(tools, "missing_programs", list)
    assert main(["absent.onnx", "--rows=a76-f32"]) == 2
    assert "absent.onnx" in capsys.readouterr().err


def test_an_export_is_kept_until_its_source_changes(layer):
    first = peer_models.exported(layer, ".tflite", "F32")
    written = first.stat().st_ino
    assert peer_models.exported(layer, ".tflite", "F32").stat().st_ino == written
    assert peer_models.exported(str(first), ".tflite", "F32") == first
    write_layer(layer, seed=1)
    assert peer_models.exported(layer, ".tflite", "F32").read_bytes() != first.read_bytes()


def test_operators_outside_xnnpack_are_found(layer, monkeypatch):
    from ai_edge_litert import interpreter

    file = str(peer_models.exported(layer, ".tflite", "F32"))
    assert LiteRt(file, 1).outside_xnnpack() == []
    usual, plain = interpreter.Interpreter, interpreter.OpResolverType.BUILTIN_REF
    monkeypatch.setattr(
        interpreter,
        "Interpreter",
        lambda file, **_: usual(file, experimental_op_resolver_type=plain),
    )
    with pytest.raises(peer_models.PeerError, match="CONV_2D"):
        peer_models.require_xnnpack(LiteRt(file, 1).outside_xnnpack())


def test_a_peer_is_counted_once_for_a_file_and_never_with_a_wrong_output(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    errors = [1e-6, 0.5]

    def emulate(*_):
        return {"blocks": "0 7 64 1f2003d5\n", "error": errors.pop(0), "outside_xnnpack": []}

    monkeypatch.setattr(peers, "_emulate", emulate)
    layer = write_layer(tmp_path / "layer.onnx")
    for _ in range(2):
        assert peers.run_peer("litert", layer, ROWS["a76-f32"]).blocks[0].count == 7
    write_layer(layer, seed=1)
    with pytest.raises(peer_models.PeerError, match="not ours"):
        peers.run_peer("litert", layer, ROWS["a76-f32"])


@needs_programs
def test_blocks_are_priced_apart_at_the_cores_documented_rates(tmp_path):
    """Arm's guide gives the A76 two `fmla` a cycle, and 4 cycles through a multiplicand."""
    independent = "".join(f"fmla v{n}.4s, v30.4s, v31.4s\n" for n in range(24))
    chained = "fmla v0.4s, v0.4s, v0.4s\n" * 10
    codes = [encoded(text, tmp_path) for text in (independent, chained, "blr x3")]
    *prices, call = pricing.price(codes, A76)
    assert prices == pytest.approx([12, 40], rel=0.02)
    assert call < 3


FMLAS = [f"fmla v{n}.4s, v30.4s, v31.s[0]" for n in range(12)]


def after_every(count, *others):
    return [x for start in range(0, 12, count) for x in (*FMLAS[start : start + count], *others)]


@pytest.mark.parametrize(
    ("lines", "a53", "a55"),
    [
        (FMLAS, 12, 12),
        (FMLAS[:1], 4, 4),
        (after_every(1, "ldr x0, [x1]"), 12, 12),
        (after_every(3, "ldr d20, [x1]"), 16, 12),
        (after_every(3, "ldr d20, [x1]", "mov v21.d[1], x2"), 16, 12),
        (after_every(12, "ldr d20, [x1]"), 17, 12),
        (["ldr q0, [x1]", "ldr q1, [x1]"], 4, 4),
        (["add v0.2s, v8.2s, v9.2s", "add v1.2s, v8.2s, v9.2s"] * 2, 2, 2),
    ],
    ids=["peak", "chain", "integer loads", "beat", "insert", "off the beat", "wide", "halves"],
)
def test_in_order_cores_are_priced_by_their_issue_rules(lines, a53, a55):
    """One `fmla` a cycle. A vector load pairs with it on the A55, and on the A53 needs a gap."""
    assert [in_order.price(lines, core) for core in ("cortex-a53", "cortex-a55")] == [a53, a55]


@needs_programs
def test_only_multiply_adds_are_skipped(tmp_path):
    skipped = """fmla v1.4s, v2.4s, v3.4s; fmls v1.8h, v2.8h, v3.8h; fmla v1.8h, v2.8h, v3.h[7]
        fmla v1.4s, v2.4s, v31.s[3]; sdot v1.4s, v2.16b, v3.16b; udot v1.4s, v2.16b, v3.4b[2]
        smmla v1.4s, v2.16b, v3.16b; smull v1.8h, v2.8b, v3.8b; smlal2 v1.8h, v2.16b, v3.16b
        smlal v1.4s, v2.4h, v3.h[7]; smull2 v1.4s, v2.8h, v3.h[0]; sadalp v1.4s, v2.8h"""
    kept = """fadd v1.4s, v2.4s, v3.4s; fmul v1.4s, v2.4s, v3.s[1]; fmadd s0, s1, s2, s3
        ssra v1.4s, v2.4s, #3; mla v1.4s, v2.4s, v3.s[1]; movi v1.4s, #1; ldr q1, [x0], #16
        fcmp s0, s1; umov w0, v1.b[3]; madd x0, x1, x2, x3; sshll v1.8h, v2.8b, #0
        sqdmulh v1.4s, v2.4s, v3.s[1]; sqshrun v1.8b, v2.8h, #3; sqxtn v1.8b, v2.8h"""
    code = encoded(f"{skipped}\n{kept}", tmp_path)
    start = executable.CODE_ADDRESS
    program = executable.Executable(code, {"f": range(start, start + len(code))})
    assert program.without_multiply_adds() == encoded("nop\n" * 12 + kept, tmp_path)


@needs_programs
@pytest.mark.parametrize(("data_type", "per_instruction"), [("F32", 4), ("QASYMM8_SIGNED", 16)])
def test_every_multiply_is_counted_whether_or_not_it_runs(layer, data_type, per_instruction):
    model = peer_models.load_seeded(layer, data_type)
    skipping, multiplying = (
        run_ours(model.graph, A76, random_inputs(model), fast_math=False, multiply=multiply).blocks
        for multiply in (False, True)
    )
    assert sum(b.instructions for b in skipping) == sum(b.instructions for b in multiplying)
    texts = pricing.disassemble(block.code for block in skipping)
    multiplies = sum(
        block.count * len(re.findall(r"^(?:fmla|sdot) ", text, re.MULTILINE))
        for block, text in zip(skipping, texts, strict=True)
    )
    assert 1 <= multiplies * per_instruction / (PIXELS * CHANNELS * FILTERS) < 1.25


@needs_programs
def test_the_check_passes_our_output_and_fails_another(layer, tmp_path, monkeypatch, capsys):
    flags = [layer, "--ours-only", "--check", f"--report={tmp_path}/report"]
    assert main([*flags, "--rows=n2-int8,a76-f16"]) == 0
    assert capsys.readouterr().out.count("ours matches ref") == 2
    assert "12×12×32 → 12×12×48" in (tmp_path / "report/a76-f16-layer.md").read_text()
    assert "fmla" in (tmp_path / "report/a76-f16-layer.s").read_text()

    def run_on_zeros(graph, core, inputs, **options):
        return run_ours(graph, core, list(map(np.zeros_like, inputs)), **options)

    monkeypatch.setattr(comparison, "run_ours", run_on_zeros)
    assert main([*flags, "--rows=a76-f16"]) == 1


@pytest.fixture
def emulated_system(monkeypatch):
    """The user's own, which takes minutes to fetch again."""
    if not shutil.which("qemu-aarch64-static"):
        pytest.skip("no qemu-aarch64-static")
    monkeypatch.setenv("AARCH64_HOME", AARCH64_HOME)


@needs_programs
def test_the_code_is_what_a_board_compiles(layer, tmp_path, emulated_system):
    graph = optimize(peer_models.load_seeded(layer, "QASYMM8_SIGNED").graph)
    settings = CompileSettings.of(A76.name, Options(threads=1))
    modules = compile_graph(graph, settings, as_ir=True).modules
    source = next(module.decode() for module in modules if b"sdot" in module)
    (tmp_path / "host.o").write_bytes(executable.object_code(source, settings.machine, tmp_path))
    script = (
        "import sys; from graph_examples.codegen import jit, machine\n"
        "code = jit.object_code(sys.stdin.read(), machine.named_machine('cortex-a76'))\n"
        "open(sys.argv[1], 'wb').write(code)"
    )
    tools.run(peers.AARCH64_PYTHON, "-c", script, tmp_path / "board.o", text=source)

    def instructions(file):
        text = tools.run("llvm-objdump-22", "-d", "--no-show-raw-insn", tmp_path / file)
        lines = re.findall(r"^ *[0-9a-f]+:\s+([a-z].*)", text[text.rindex(">:") :], re.MULTILINE)
        return [re.sub(r"0x[0-9a-f]+ <.*", "", line) for line in lines]  # Less their addresses.

    assert instructions("host.o") == instructions("board.o")
    assert any(line.startswith("sdot") for line in instructions("host.o"))


@needs_programs
@pytest.mark.skipif(not find_spec("pnnx"), reason="pnnx is not installed")
def test_both_peers_are_counted_under_emulation(layer, emulated_system):
    for peer in ("litert", "ncnn"):
        counted = peers.run_peer(peer, layer, ROWS["a76-f32"])
        least = PIXELS * CHANNELS * FILTERS / 8  # Two `fmla` of four lanes in a cycle.
        assert least < pricing.estimate(counted.blocks, A76).cycles < 10 * least
