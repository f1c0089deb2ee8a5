"""Builds the C: a bundle's program and library, and a board's agent and servers."""

from dataclasses import dataclass
from functools import cache, lru_cache

from graph_examples.backends.compiler import Architecture
from graph_examples.backends.native import sources
from graph_examples.backends.native.toolchain import Toolchain
from graph_examples.support.digest import digest

KERNELS = "src/kernels.o"
FOLDERS = ("library", "program", "program/pictures")
LIBRARY = ("src/library/", "src/network.c")
_FOR_BOARDS = ("src/program/machine.c", "src/program/output.c", "src/board/messages.c")
_AGENT = ("src/board/agent.c", "src/library/data.c", "src/library/cores.c", *_FOR_BOARDS)
_SERVER = ("src/board/server.c", "src/program/bundled.c", *LIBRARY, *_FOR_BOARDS)


@dataclass(frozen=True)
class NetworkCode:
    """The code of one network, which for neon includes its kernels' assembly."""

    architecture: Architecture
    target: str
    assembly: str = ""
    name: str = "served"

    def sources(self, *folders: str) -> dict[str, str]:
        """Return the texts of the library, the program and any other folders, by their paths."""
        own = sources.of_network(self.name, self.target, self.assembly)
        return sources.runtime(self.target, *FOLDERS, *folders) | own

    def link(self, *starts: str) -> bytes:
        """Build a program from the sources whose paths start so."""
        # A static program cannot load an OpenCL driver.
        toolchain = Toolchain(self.architecture, is_static=self.target != "cl")
        return toolchain.link(self.objects(toolchain, *starts))

    def objects(self, toolchain: Toolchain, *starts: str) -> dict[str, bytes]:
        texts = self.sources("board").items()
        wanted = {
            path: text for path, text in texts if path.endswith(".h") or path.startswith(starts)
        }
        objects = toolchain.compile(wanted, sources.defines(self.target))
        if self.assembly:
            assembler = Toolchain(self.architecture, is_static=True)  # It uses no libc.
            objects[KERNELS] = assembler.assemble(sources.named(self.assembly, self.name))
        return objects


@lru_cache(maxsize=2)  # A tuner asks for cl's hundreds of times.
def server_program(architecture: Architecture, target: str, assembly: str = "") -> bytes:
    return NetworkCode(architecture, target, assembly).link(*_SERVER)


def agent_program(architecture: Architecture) -> bytes:
    return NetworkCode(architecture, "neon").link(*_AGENT)


@cache
def agent_id() -> str:
    """Name this version of the agent, without building it."""
    return digest(*sources.runtime("neon", "library", "program", "board").values())
