"""Compiles on several cores. llvmlite lets one thread into LLVM, so the others get processes.

They are plain subprocesses: `multiprocessing` would fork a driver's threads, or import the user's
script again.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from typing import Self

from graph_examples.codegen import llvm_driver
from graph_examples.codegen.llvm_driver import Target
from graph_examples.support import cpu, sysfs
from graph_examples.support.limits import available_memory

Emit = Callable[[str, Target], bytes]
_MODULES_FOR_A_PROCESS = 20  # Fewer compile in the time that it takes to start.
_PROCESS_BYTES = 256 * 2**20
_MOST_PROCESSES = 7  # One interpreter writes the IR, and cannot feed more.


class CompilePool:
    """Runs jobs in the background, and gives each a way into LLVM that no other is using."""

    def __init__(self, modules: int) -> None:
        self._processes = [_CompilerProcess() for _ in range(_process_count(modules))]
        self._threads = ThreadPoolExecutor(max_workers=1 + len(self._processes))
        self._idle: SimpleQueue[Emit] = SimpleQueue()
        for emit in (llvm_driver.emit_object, *(p.emit_object for p in self._processes)):
            self._idle.put(emit)

    def submit(self, job: Callable[[Emit], bytes]) -> Future[bytes]:
        return self._threads.submit(self._run, job)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(cancel_futures=True)
        for process in self._processes:
            process.close()

    def _run(self, job: Callable[[Emit], bytes]) -> bytes:
        emit = self._idle.get()
        try:
            return job(emit)
        finally:
            self._idle.put(emit)


class _CompilerProcess:
    """Starts at its first module. If it cannot, or dies, this process compiles in its place."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._failed = False

    def emit_object(self, source: str, target: Target) -> bytes:
        if not self._failed:
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                child = self._child = self._child or _start()
                assert child.stdin and child.stdout
                pickle.dump((source, target), child.stdin)
                child.stdin.flush()
                return bytes(pickle.load(child.stdout))
        self._failed = True
        return llvm_driver.emit_object(source, target)

    def close(self) -> None:
        if self._child:
            with suppress(OSError), self._child:
                self._child.kill()


def _start() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", llvm_driver.__file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # A real fault shows when this process compiles the module.
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
    )


def _process_count(modules: int) -> int:
    if modules < _MODULES_FOR_A_PROCESS:
        return 0
    cores = len(cpu.cores())
    room = (available_memory() or sys.maxsize) // 2 // _PROCESS_BYTES
    others = min(cores, sysfs.cpu_limit() or cores) - 1
    return min(others, modules // _MODULES_FOR_A_PROCESS, room, _MOST_PROCESSES)
