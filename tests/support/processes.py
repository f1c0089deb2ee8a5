"""Runs Python in another process, for the faults that end or disturb one."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def start(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=ROOT, text=True, **pipes)


def finish(process):
    """The exit status and stdout. Its stderr shows in the report of a test that fails."""
    try:
        output, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    print(errors, file=sys.stderr)
    return process.returncode, output
