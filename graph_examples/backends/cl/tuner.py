"""Times the plans for each convolution on a device, and remembers the fastest correct one."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from graph_examples.backends.base import Program
from graph_examples.backends.cl import tuner_file
from graph_examples.backends.cl.compiler import ClCompiler, CompiledCl
from graph_examples.backends.cl.kernels.convolution import Convolution
from graph_examples.backends.cl.plans import (
    ConvPlan,
    is_sound,
    plans_by_method,
    schedules,
)
from graph_examples.graph import Array, Graph, Tensor, ops
from graph_examples.graph.passes.decompose import expand_transposed
from graph_examples.graph.passes.dynamic_layers import expand_dynamic
from graph_examples.graph.views import find_views
from graph_examples.support import cache
from graph_examples.support.digest import digest
from graph_examples.support.errors import BoardError, InputError, TargetError
from graph_examples.support.files import write_bytes
from graph_examples.support.notices import progress, warn

Load = Callable[[CompiledCl], Program]  # Readies a candidate on the device, here or on a board.
_CACHE_KIND = "cl-tuner"
# By mode: how many methods are tried, and how many tiles of each.
_BREADTH = {"rapid": (1, 2), "normal": (2, 3), "exhaustive": (None, None)}
_RUNS = 5
_CLEAR_GAIN = 0.97  # A smaller gain may be noise.
_TOLERANCE = {"f32": 1e-4, "f16": 1e-2, "int8": 0.0}  # As a share of the largest output.


class Tuner:
    """Keeps a device's winners in the tuner file or, without one that we may write, the cache."""

    def __init__(self, compiler: ClCompiler) -> None:
        options = compiler.options
        self._compiler, self._family, self._mode = compiler, compiler.family, options.tuner_mode
        self._section = f"{compiler.tuned_as}, {compiler.family.name}"
        self._path = options.tuner_file
        if self._path and not options.tuner and not self._path.exists():
            warn(f"There is no tuner file {self._path}. Add --enable-tuner to make it.")
        self.winners = self._load().get(self._section, {})

    def tune(self, graph: Graph, load: Load) -> None:
        """Search for each convolution's plan, and save it at once, so that a search can resume."""
        expanded = expand_dynamic(expand_transposed(graph))
        views = find_views(expanded)
        weighted = (node for node in expanded.nodes if isinstance(node.op, ops.Weighted))
        layers = (Convolution.place(node, views) for node in weighted)
        untuned = {self._key(layer): layer for layer in layers if self.winner(layer) is None}
        for key, layer in progress(untuned.items(), "Tuning OpenCL kernels"):
            self.winners[key] = self._search(layer, load)
            self._save()

    def winner(self, layer: Convolution) -> ConvPlan | None:
        """Return the layer's tuned plan, if it has one that is sound enough to generate code."""
        plan = self.winners.get(self._key(layer))
        return plan if plan and is_sound(plan, layer, self._family) else None

    def _key(self, layer: Convolution) -> str:
        """Name the layer's entry for this convolution method.

        Where Winograd has won, the best of the direct methods is kept beside it.
        """
        key = _key(layer)
        kept = self.winners.get(key)
        if self._compiler.allows_winograd(layer) or (kept and not kept.is_winograd):
            return key
        methods = plans_by_method(layer, self._family)
        return f"{key} direct" if any(plans[0].is_winograd for plans in methods) else key

    def _search(self, layer: Convolution, load: Load) -> ConvPlan:
        family, (methods, tiles) = self._family, _BREADTH[self._mode]
        has_images = self._compiler.features.image_side > 0
        allowed = [
            [plan for plan in plans if has_images or not plan.image]
            for plans in plans_by_method(layer, family)
            if self._compiler.allows_winograd(layer) or not plans[0].is_winograd
        ]
        starts = [plan for plans in allowed[:methods] for plan in plans[:tiles]]
        trial = Trial(self._compiler, layer, load)
        best = trial.fastest(starts)
        if not trial.has_run(best):
            raise TargetError(
                f"{self._compiler.name} runs none of the tuner's kernels for a layer. "
                "Check the driver with `python -m graph_examples doctor`."
            )
        if best.method != "sliding" and not family.serial and has_images:
            rivals = (p for plans in allowed for p in plans if p.method == best.method)
            flipped = replace(best, image=not best.image)
            best = trial.fastest(
                [best, next((p for p in rivals if p.image != best.image), flipped)]
            )
        others = starts if self._mode == "exhaustive" else [best]
        scheduled = [plan for start in others for plan in schedules(start, family)]
        if self._mode == "rapid":
            scheduled = [plan for plan in scheduled if plan.band == best.band]
        return trial.fastest([best, *scheduled])

    def _load(self) -> tuner_file.Winners:
        if self._path:
            try:
                return tuner_file.read(self._path)
            except tuner_file.ForeignFileError as error:
                warn(
                    f"The tuner file {self._path} {error}, so it is ignored and left as it is. "
                    "Give --tuner-file a new name to keep tuned plans."
                )
                self._path = None
        return tuner_file.decode(bytes(cache.load(_CACHE_KIND, self._cache_key) or b""))

    def _save(self) -> None:
        winners = self._load()  # Another run may have added to it.
        winners.setdefault(self._section, {}).update(self.winners)
        if self._path:
            write_bytes(self._path, tuner_file.encode(winners))
        else:
            cache.store(_CACHE_KIND, self._cache_key, tuner_file.encode(winners))

    @property
    def _cache_key(self) -> str:
        return digest(self._section, str(tuner_file.VERSION))


class Trial:
    """One layer on seeded inputs. The first plan that runs sets the results for the others."""

    def __init__(self, compiler: ClCompiler, layer: Convolution, load: Load) -> None:
        assert layer.node is not None
        self._compiler, self._load = compiler, load
        self._tolerance = _TOLERANCE[layer.precision]
        self._graph = Graph.of_nodes([layer.node], [layer.node.output])
        self._feed = [_seeded(tensor) for tensor in self._graph.inputs]
        self._expected: Array | None = None
        self._times: dict[ConvPlan, float] = {}

    def fastest(self, plans: Sequence[ConvPlan]) -> ConvPlan:
        best = plans[0]
        for plan in plans:
            if plan not in self._times:
                self._times[plan] = self._time(plan)
            if self._times[plan] < _CLEAR_GAIN * self._times[best]:
                best = plan
        return best

    def has_run(self, plan: ConvPlan) -> bool:
        return math.isfinite(self._times[plan])

    def _time(self, plan: ConvPlan) -> float:
        """Return a plan's best time, or infinity if the device refuses it or gets it wrong."""
        try:
            with closing(self._load(CompiledCl(self._compiler, self._graph, plan))) as program:
                if self._agrees(program.run(self._feed)[0].astype(np.float32)):
                    return min(layer_milliseconds(program, self._feed) for _ in range(_RUNS))
        except BoardError:
            raise
        except (TargetError, InputError):
            return math.inf
        warn(f"The tuner passes over a {plan.method} kernel, whose results differ on this device.")
        return math.inf

    def _agrees(self, result: Array) -> bool:
        if self._expected is None:
            self._expected = result
        limit = self._tolerance * np.abs(self._expected[np.isfinite(self._expected)]).max(initial=0)
        return bool(np.allclose(result, self._expected, rtol=0, atol=limit, equal_nan=True))


def layer_milliseconds(program: Program, feed: Sequence[Array]) -> float:
    return sum(step.milliseconds for step in program.profile(feed) if step.layer)


def _seeded(tensor: Tensor) -> Array:
    rng = np.random.default_rng(0)
    if tensor.is_float:
        return rng.standard_normal(tensor.shape, np.float32).astype(tensor.dtype)
    return rng.integers(0, 256, tensor.shape, np.uint8).view(tensor.dtype)


def _key(layer: Convolution) -> str:
    """Name a layer in the tuner file. A dense layer is one row of pixels there."""
    op, shape = layer.node and layer.node.op, layer.x_shape
    if not isinstance(op, ops.Conv):
        op, shape = ops.Conv(), (1, 1, layer.batch, layer.group_inputs)
    facts = {
        "input": shape,
        "weights": layer.weights.shape,
        "stride": op.stride,
        "pads": op.pads,
        "dilation": op.dilation,
    }
    sizes = (f"{name} {'x'.join(map(str, values))}" for name, values in facts.items())
    return " ".join([layer.dtype.name, *sizes])
