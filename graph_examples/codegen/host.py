"""Host code: the generated routines around a network, which Python and a bundle's C both call.

They fit frames and decode answers, on the processor, whichever target runs the network. They call
nothing outside themselves, and keep all their state in memory that the caller gives.
"""

import ctypes
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Protocol

from graph_examples.codegen.linker import LoadedCode
from graph_examples.codegen.machine import AVX2, NEON, SSE4, Machine
from graph_examples.support import cache, cpu
from graph_examples.support.digest import digest, source_digest

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from graph_examples.codegen.function import Function

_CACHE_KIND = "host-code"
_Routine = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)


class HostCode(Hashable, Protocol):
    """A frozen description of some routines. Its `repr` must hold all that their code rests on."""

    def functions(self, machine: Machine) -> "list[Function]": ...


def host_source(code: HostCode, machine: Machine) -> str:
    """Write the routines' LLVM IR."""
    from graph_examples.codegen.function import module_text

    return module_text(code.functions(machine))


def host_machine(is_arm: bool, has_avx2: bool = False) -> Machine:
    """Choose the instructions of host code, which gains nothing from a processor's extensions."""
    return NEON if is_arm else AVX2 if has_avx2 else SSE4


def address_of(array: "NDArray[Any]") -> int:
    """Give the address of an array's first element. `ctypes.data` would run much more code."""
    return array.__array_interface__["data"][0]  # type: ignore[no-any-return]


class HostRoutines:
    """Host code that is loaded into this process."""

    def __init__(self, code: HostCode, machine: Machine) -> None:
        key = digest(repr((code, machine)), source_digest())
        compiled: bytes | memoryview | None = cache.load(_CACHE_KIND, key)
        if compiled is None:
            from graph_examples.codegen import jit

            compiled = jit.object_code(host_source(code, machine), machine)
            cache.store(_CACHE_KIND, key, compiled)
        self._code = LoadedCode([bytes(compiled)])
        self.address = self._code.address

    def call(self, name: str, *arguments: int) -> int:
        """Call a routine with its numbers and addresses. It runs without the interpreter's lock."""
        words = (ctypes.c_int64 * len(arguments))(*arguments)
        return self.entry(name)(ctypes.addressof(words))

    def entry(self, name: str) -> Callable[[int], int]:
        """Give a routine as a function of its arguments' address."""
        return _Routine(self.address(name))


@lru_cache(maxsize=64)
def load_routines(code: HostCode) -> HostRoutines:
    """Compile host code for this processor, or find it in the cache, and load it."""
    return HostRoutines(code, host_machine(cpu.is_arm(), AVX2.runs_here()))
