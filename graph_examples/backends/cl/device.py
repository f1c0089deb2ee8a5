"""An open OpenCL device: its context and its abilities."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import pyopencl as cl

from graph_examples.backends.base import Options
from graph_examples.backends.cl.compiler import ClCompiler, detect_features, host_family, identity
from graph_examples.backends.cl.discovery import DeviceInfo
from graph_examples.backends.cl.faults import reporting
from graph_examples.backends.cl.tiles import Family, Features, family_name, find_family
from graph_examples.support import cpu


@dataclass(frozen=True)
class OpenDevice:
    info: DeviceInfo
    context: Any
    family: Family
    features: Features
    max_buffer_bytes: int
    shares_memory: bool
    has_timestamps: bool
    use_cache: bool

    @property
    def identity(self) -> str:
        """The device and its driver, with their versions."""
        return identity(self.info, self.info.handle.version)

    def compiler(self, options: Options) -> ClCompiler:
        """Make the compiler for this device."""
        return ClCompiler(
            name=self.info.name,
            kind=self.info.kind,
            family=self.family,
            features=self.features,
            architecture="aarch64" if cpu.is_arm() else "x86_64",
            options=options,
            tuned_as=f"{self.identity}, {self.info.compute_units} units",
            max_buffer_bytes=self.max_buffer_bytes,
        )


def open_device(info: DeviceInfo, tiles: str | None, use_cache: bool) -> OpenDevice:
    own_family = family_name(info.name, info.kind == "gpu")
    with reporting(info, "start"):
        host = host_family(cpu.features(), info.handle.native_vector_width_float)
        return OpenDevice(
            info=info,
            context=_context(info),
            family=find_family(tiles or own_family, host),
            features=detect_features(info),
            max_buffer_bytes=info.handle.max_mem_alloc_size,
            shares_memory=bool(info.handle.host_unified_memory),
            # A profiling queue can hang Midgard's driver. Rusticl claims one even when it has no
            # clock, and then only the resolution tells.
            has_timestamps=own_family != "midgard" and info.handle.profiling_timer_resolution > 0,
            use_cache=use_cache,
        )


@cache
def _context(info: DeviceInfo) -> Any:
    return cl.Context([info.handle])
