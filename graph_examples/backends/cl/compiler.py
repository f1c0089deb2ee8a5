"""Compiles graphs for an OpenCL device that need not be present. It loads no driver.

The generators are imported only when the cache lacks a graph's schedule.
"""

from __future__ import annotations

import mmap
import pickle
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from graph_examples.backends.base import Options, Program
from graph_examples.backends.cl import operators
from graph_examples.backends.cl.schedule import Schedule
from graph_examples.backends.cl.tiles import Family, Features, cpu_family, family_name, find_family
from graph_examples.backends.compiler import Architecture, SourceFile
from graph_examples.graph import Array, Graph, Node
from graph_examples.support import cache, cpu
from graph_examples.support.digest import digest, source_digest
from graph_examples.support.errors import InputError
from graph_examples.support.options import option_name

if TYPE_CHECKING:
    from graph_examples.backends.cl.discovery import DeviceInfo
    from graph_examples.backends.cl.kernels.convolution import Convolution
    from graph_examples.backends.cl.lowering import Lowered
    from graph_examples.backends.cl.plans import ConvPlan
    from graph_examples.backends.cl.tuner import Tuner
    from graph_examples.backends.common.weights import WeightBlob

_SCHEDULE_CACHE, _WEIGHTS_CACHE = "cl-plan", "cl-weights"
_SURE_BUFFER_BYTES = 128 * 2**20  # Every device of OpenCL's full profile allows this much,
_SURE_IMAGE_SIDE = 8192  # and this, if it has images. Every Mali has them.
_ARM_DOT, _KHRONOS_DOT = "cl_arm_integer_dot_product_int8", "cl_khr_integer_dot_product"
_WITHOUT_DOT_PRODUCTS = ("t760", "t820", "t830", "t860", "t880", "g71", "g72")
_WITH_DOT_PRODUCTS = (
    "g31", "g51", "g52", "g76", "g57", "g68", "g77", "g78", "g310", "g510", "g610", "g710", "g615",
    "g715", "g620", "g720", "g625", "g725", "g925",
)  # fmt: skip
GPUS = {
    f"mali-{model}": Features(True, model in _WITH_DOT_PRODUCTS, _SURE_IMAGE_SIDE)
    for model in _WITHOUT_DOT_PRODUCTS + _WITH_DOT_PRODUCTS
}


@dataclass(frozen=True, kw_only=True)
class ClCompiler:
    """All that the generated code depends on, apart from the graph.

    `tuned_as` is what the tuner file calls the device. One that is only named has no tuned plans.
    """

    target: ClassVar[str] = "cl"
    name: str
    kind: str  # "gpu" or "cpu"
    family: Family
    features: Features
    architecture: Architecture
    options: Options
    tuned_as: str | None = None
    max_buffer_bytes: int = _SURE_BUFFER_BYTES

    @staticmethod
    def named(options: Options, machine: str = "host", gpu: str | None = None) -> ClCompiler:
        """Make the compiler for one of `GPUS`, or else for this machine's device."""
        from graph_examples.codegen.machine import HOST, named_machine

        is_arm = cpu.is_arm() if machine == HOST else named_machine(machine).is_arm
        if gpu:
            if gpu not in GPUS:
                raise InputError(f"There is no GPU called '{gpu}'. Choose from {', '.join(GPUS)}.")
            tiles = options.cl_tiles or family_name(gpu, is_gpu=True)
            return ClCompiler(
                name=gpu,
                kind="gpu",
                family=find_family(tiles, cpu_family(4, 32)),
                features=GPUS[gpu],
                architecture="aarch64" if is_arm else "x86_64",
                options=options,
            )
        if is_arm != cpu.is_arm():
            raise InputError(
                f"This machine's OpenCL device is not that of a {machine}. Name the board's with "
                f"{option_name('gpu')}, as in {option_name('gpu', 'mali-g610')}."
            )
        from graph_examples.backends.cl.discovery import choose_device

        info = choose_device(options.device, options.thread_count)
        from graph_examples.backends.cl.device import open_device

        present = open_device(info, options.cl_tiles, options.cl_cache).compiler(options)
        side = min(present.features.image_side, _SURE_IMAGE_SIDE)
        features = replace(present.features, image_side=side)
        return replace(present, features=features, max_buffer_bytes=_SURE_BUFFER_BYTES)

    @staticmethod
    def probed(
        info: DeviceInfo,
        processor: Collection[str],
        architecture: Architecture,
        options: Options,
    ) -> ClCompiler:
        """Make the compiler for a board's device, beside a CPU with these features."""
        tiles = options.cl_tiles or family_name(info.name, info.kind == "gpu")
        return ClCompiler(
            name=info.name,
            kind=info.kind,
            family=find_family(tiles, host_family(processor, 8 if "avx2" in processor else 4)),
            features=detect_features(info, processor),
            architecture=architecture,
            options=options,
            tuned_as=f"{identity(info, info.version)}, {info.compute_units} units",
        )

    @property
    def native_half(self) -> bool:
        return self.features.half

    @staticmethod
    def supports(node: Node) -> bool:
        return operators.supports(node)

    def allows_winograd(self, layer: Convolution) -> bool:
        """In half precision it loses digits, and gains only with half arithmetic."""
        is_wanted = layer.precision == "f32" or (self.options.fast_math and self.features.half)
        return is_wanted and self.options.convolution_method != "direct"

    def compile(self, graph: Graph) -> CompiledCl:
        return CompiledCl(self, graph)

    def tune(self, graph: Graph, load: Callable[[CompiledCl], Program]) -> None:
        """If the options ask, search for each layer's fastest plan, which `compile` then uses.

        `load` readies one candidate on the device, wherever that is.
        """
        if self.options.tuner and self.tuner:
            self.tuner.tune(graph, load)

    @cached_property
    def tuner(self) -> Tuner | None:
        if not self.tuned_as or not (self.options.tuner or self.options.tuner_file):
            return None
        from graph_examples.backends.cl.tuner import Tuner

        return Tuner(self)


class CompiledCl:
    """A graph compiled for `cl`. A tuner's candidate has a `plan`, for its one convolution."""

    def __init__(
        self, compiler: ClCompiler, graph: Graph, plan: ConvPlan | None = None, fused: bool = True
    ) -> None:
        self.compiler, self.graph, self._plan, self._fused = compiler, graph, plan, fused
        self._uses_cache = compiler.options.cl_cache and plan is None
        self.schedule = self._cached_schedule() if self._uses_cache else self._encoded[0]
        self.layers = self.schedule.layers
        self.inputs, self.outputs = self.schedule.inputs, self.schedule.outputs

    def packed_weights(self) -> Array:
        """Return a private mapping, whose pages the caller may give back once it has read them."""
        if not self._uses_cache:
            return self._encoded[1].contents(_allocate, None)
        if (kept := cache.load(_WEIGHTS_CACHE, self.schedule.weights_key)) is not None:
            return np.frombuffer(kept, np.uint8)
        return self._encoded[1].contents(_allocate, _WEIGHTS_CACHE)

    def listing(self) -> dict[str, SourceFile]:
        from graph_examples.backends.cl.kernels.prelude import program_source

        users: dict[str, list[str]] = {}
        for launch in self.schedule.launches:
            users.setdefault(launch.kernel, []).append(self.graph.nodes[launch.layer].name)
        kernels = {kernel.name: kernel for kernel in self.lowered.kernels}
        return {
            f"{name}.cl": SourceFile(program_source([kernel], self.compiler.features), users[name])
            for name, kernel in kernels.items()
        }

    def traceable(self) -> CompiledCl:
        if all(layer.output for layer in self.layers):
            return self
        return CompiledCl(self.compiler, self.graph, fused=False)

    @cached_property
    def lowered(self) -> Lowered:
        from graph_examples.backends.cl.lowering import lower

        on = self.compiler
        return lower(self.graph, on.family, on.features, self._choose, fused=self._fused)

    def _choose(self, layer: Convolution) -> ConvPlan:
        from graph_examples.backends.cl.plans import default_plan

        on = self.compiler
        chosen = self._plan or (on.tuner.winner(layer) if on.tuner else None)
        has_images = on.features.image_side > 0
        return chosen or default_plan(layer, on.family, on.allows_winograd(layer), has_images)

    @cached_property
    def _encoded(self) -> tuple[Schedule, WeightBlob]:
        from graph_examples.backends.cl.encode import encode

        on = self.compiler
        return encode(self.lowered, on.features, on.kind, on.max_buffer_bytes)

    def _cached_schedule(self) -> Schedule:
        on = self.compiler
        device = on.kind, on.family, on.features, on.max_buffer_bytes
        methods = on.options.convolution_method, on.options.fast_math
        plans = methods, on.tuner and on.tuner.winners, self._fused
        key = digest(self.graph.fingerprint(), repr((device, plans)), source_digest())
        if (kept := cache.load(_SCHEDULE_CACHE, key)) is not None:
            schedule: Schedule = pickle.loads(kept)
            return schedule
        cache.store(_SCHEDULE_CACHE, key, pickle.dumps(self._encoded[0]))
        return self._encoded[0]


def identity(info: DeviceInfo, version: str) -> str:
    """Name a device and its driver, given its CL_DEVICE_VERSION."""
    return f"{info.name}, {info.driver}, {version.strip()}"


def detect_features(info: DeviceInfo, processor: Collection[str] | None = None) -> Features:
    """Find a device's optional arithmetic. `processor` has its host's features, if not ours."""
    # A CPU driver may offer half arithmetic that it only emulates, far more slowly than floats.
    real_halves = info.kind == "gpu" or "asimdhp" in (processor or cpu.features())
    return Features(
        half="cl_khr_fp16" in info.extensions and real_halves,
        dot=bool({_ARM_DOT, _KHRONOS_DOT} & info.extensions),
        image_side=info.image_side,
    )


def host_family(processor: Collection[str], native_lanes: int) -> Family:
    """The tiles for a processor with these features."""
    # PoCL's wheel reports the width that it was built for, yet compiles for this processor.
    if "avx512f" in processor:
        return cpu_family(16, 32)
    lanes = native_lanes if native_lanes in (8, 16) else 4
    return cpu_family(lanes, 32 if "asimd" in processor else 16)


def _allocate(size: int) -> Array:
    mapping = mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE)
    with suppress(OSError):  # As NumPy asks for its large arrays. Not every kernel has them.
        mapping.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memoryview(mapping)[:size], np.uint8)
