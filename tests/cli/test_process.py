"""What only shows in a process of its own."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
STUCK = """
import hashlib, time
from graph_examples.cli.process import own_process
def command():
    print("started", flush=True)
    {call}
raise SystemExit(own_process(command))
"""


@pytest.mark.parametrize(
    "call", ["time.sleep(600)", "hashlib.pbkdf2_hmac('sha512', b'', b'', 2**31 - 1)"]
)
def test_ctrl_c_stops_python_and_native_code(call):
    with subprocess.Popen(
        [sys.executable, "-c", STUCK.format(call=call)],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            process.stdout.readline()
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.2)
            process.send_signal(signal.SIGINT)
            assert (process.wait(30), process.stderr.read()) == (130, b"")
        finally:
            process.kill()


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "graph_examples", "--help"]
    done = subprocess.run(command, cwd=ROOT, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_the_help_imports_no_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "graph_examples", "--help"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert "benchmark" in done.stdout and "argparse" in done.stderr and "numpy" not in done.stderr


def test_a_warm_start_imports_only_what_it_uses():
    command = [sys.executable, "-X", "importtime", "-m", "graph_examples.lenet"]
    subprocess.run(command, cwd=ROOT, capture_output=True)  # It compiles, and checks itself.
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.endswith("Test passed\n")
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported
    unused = {
        "graph_examples.check.expectation",
        "h5py",
        "onnx",
        "onnxruntime",
        "llvmlite",
        "pyopencl",
        "huggingface_hub",
        "tqdm",
    }
    assert not imported & {*unused, "graph_examples.quantize", "graph_examples.formats"}


@pytest.mark.parametrize(
    "call", ["time.sleep(600)", "hashlib.pbkdf2_hmac('sha512', b'', b'', 2**31 - 1)"]
)
def test_sigterm_leaves_the_old_file_and_no_partial_one(tmp_path, call):
    (tmp_path / "out").write_text("old")
    writing = f"""from graph_examples.support.files import atomic_write
    with atomic_write({str(tmp_path / "out")!r}):
        print("writing", flush=True)
        {call}"""
    command = [sys.executable, "-c", STUCK.format(call=writing)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as process:
        try:
            assert [process.stdout.readline() for _ in range(2)][1] == b"writing\n"
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.1)
            assert len(list(tmp_path.iterdir())) == 2
            process.terminate()
            assert process.wait(30) == 143
        finally:
            process.kill()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
