"""Compiles and links a bundle's C with PyPI's `ziglang`, for either architecture on either."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache as once
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from graph_examples.backends.compiler import Architecture
from graph_examples.backends.native.errata import without_adrp_at_page_ends
from graph_examples.support import cache
from graph_examples.support.digest import digest
from graph_examples.support.errors import TargetError

GLIBC = "2.17"
Sources = Mapping[str, str]  # By their paths in a bundle.

_C_FLAGS = (
    "-std=gnu11", "-O2", "-g0", "-fPIC", "-fno-sanitize=undefined", "-ffunction-sections",
    "-ffp-contract=off", "-Iinclude", "-Isrc", "-Isrc/library", "-Isrc/program",
)  # fmt: skip
_CACHE_KIND = "bundle-code"


@dataclass(frozen=True)
class Toolchain:
    """Builds for musl, which is linked in, or else for the board's own glibc."""

    architecture: Architecture
    is_static: bool

    @property
    def _cc(self) -> list[str]:
        libc = "musl" if self.is_static else f"gnu.{GLIBC}"
        # Named as the processor's feature, the A53's erratum is mended in zig's libc too.
        errata = ["-mcpu=generic+fix_cortex_a53_835769"] if self._is_arm else []
        return ["cc", "-target", f"{self.architecture}-linux-{libc}", *errata]

    @property
    def _is_arm(self) -> bool:
        return self.architecture == "aarch64"

    def compile(self, sources: Sources, defines: Sequence[str]) -> dict[str, bytes]:
        """Compile each C file among the sources. The objects go by the same paths."""
        headers = {path: text for path, text in sources.items() if path.endswith(".h")}
        paths = [path for path in sources if path.endswith(".c")]
        reserved = ["-ffixed-x18"] if self._is_arm else []  # Android's, if the library goes there.

        def one(path: str) -> bytes:
            flags = [*self._cc, *_C_FLAGS, *reserved, *defines, "-c", path, "-o", "result"]
            return _zig(flags, headers | {path: sources[path]})

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return dict(zip(paths, pool.map(one, paths), strict=True))

    def assemble(self, text: str) -> bytes:
        return _zig([*self._cc, "-g0", "-c", "kernels.s", "-o", "result"], {"kernels.s": text})

    def link(self, objects: Mapping[str, bytes]) -> bytes:
        files, libraries = _flattened(objects), ["-lpthread", "-ldl", "-lm"]
        flags = [*self._cc, "-O2", "-s", "-Wl,--gc-sections", *files, *libraries, "-o", "result"]
        program = _zig(flags, files)
        return without_adrp_at_page_ends(program) if self._is_arm else program

    def archive(self, objects: Mapping[str, bytes]) -> bytes:
        files = _flattened(objects)
        return _zig(["ar", "rcsD", "result", *files], files)


@once
def require_zig() -> tuple[Path, str]:
    """Find the program and its version."""
    spec = find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise TargetError(
            "A bundle is linked by ziglang, which is not installed. It is the `bundle` extra: "
            f"{sys.executable} -m pip install ziglang"
        )
    return Path(spec.origin).with_name("zig"), version("ziglang")


def _flattened(objects: Mapping[str, bytes]) -> dict[str, bytes]:
    return {f"{'_'.join(Path(p).with_suffix('').parts[1:])}.o": code for p, code in objects.items()}


def _zig(arguments: Sequence[str], files: Mapping[str, str | bytes]) -> bytes:
    """Run zig among some files, or find the `result` that it wrote when it last did."""
    program, release = require_zig()
    key = digest(release, *arguments, *files, *files.values())
    if (kept := cache.load(_CACHE_KIND, key)) is not None:
        return bytes(kept)
    with tempfile.TemporaryDirectory(prefix="graph-examples-") as name:
        for path, content in files.items():
            Path(name, path).parent.mkdir(parents=True, exist_ok=True)
            Path(name, path).write_bytes(content.encode() if isinstance(content, str) else content)
        # Its global cache keeps the libc. What it would keep of our files, we keep ourselves.
        environment = os.environ | {"ZIG_LOCAL_CACHE_DIR": os.path.join(name, "zig-cache")}
        done = subprocess.run(
            [program, *arguments],
            cwd=name,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            said = " ".join(done.stderr.split())[:400].rstrip(".") or f"status {done.returncode}"
            raise TargetError(
                f"ziglang {release} cannot build the bundle: {said}. Check that the disk has "
                "room, and that XDG_CACHE_HOME or ZIG_GLOBAL_CACHE_DIR is a writable folder."
            )
        result = Path(name, "result").read_bytes()
    cache.store(_CACHE_KIND, key, result)
    return result
