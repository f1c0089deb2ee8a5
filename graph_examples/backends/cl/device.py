"""An open OpenCL device: its context and its abilities."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from typing import Any

import pyopencl as cl

from graph_examples.backends.cl.discovery import DeviceInfo
from graph_examples.backends.cl.faults import reporting
from graph_examples.backends.cl.kernels.microkernels import Features
from graph_examples.backends.cl.tiles import Family, cpu_family, family_name, find_family
from graph_examples.support import cpu

_ARM_DOT, _KHRONOS_DOT = "cl_arm_integer_dot_product_int8", "cl_khr_integer_dot_product"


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
        """All that a binary or a tuned plan rests on."""
        return f"{self.info.name}, {self.info.driver}, {self.info.handle.version.strip()}"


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


def detect_features(info: DeviceInfo, processor: Collection[str] | None = None) -> Features:
    """`processor` has the features of the device's host, where that is not this machine."""
    # A CPU driver may offer half arithmetic that it only emulates, far more slowly than floats.
    real_halves = info.kind == "gpu" or "asimdhp" in (processor or cpu.features())
    return Features(
        half="cl_khr_fp16" in info.extensions and real_halves,
        dot=bool({_ARM_DOT, _KHRONOS_DOT} & info.extensions),
    )


@cache
def _context(info: DeviceInfo) -> Any:
    return cl.Context([info.handle])


def host_family(processor: Collection[str], native_lanes: int) -> Family:
    """The tiles for a processor with these features."""
    # PoCL's wheel reports the width that it was built for, yet compiles for this processor.
    if "avx512f" in processor:
        return cpu_family(16, 32)
    lanes = native_lanes if native_lanes in (8, 16) else 4
    return cpu_family(lanes, 32 if "asimd" in processor else 16)
