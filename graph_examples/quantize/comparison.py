"""Compares an F16 or 8-bit model with its float form, at each layer and at the outputs."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, astuple, dataclass, replace

import numpy as np

from graph_examples.graph import Array, Graph, Node, Tensor, ops
from graph_examples.graph.lengths import padded
from graph_examples.model.description import Model
from graph_examples.model.feeding import retyped_inputs
from graph_examples.quantize.calibration import CACHE_KIND
from graph_examples.quantize.faults import narrowing_fault
from graph_examples.quantize.float_form import (
    LayersApart,
    comparison_key,
    float_graph,
    float_samples,
    has_float_form,
    paired_values,
)
from graph_examples.quantize.observation import Samples, exposing, run_for_values
from graph_examples.quantize.precision import float_layers
from graph_examples.quantize.sensitivity import Sensitivity, rank_layers
from graph_examples.runtime import Session
from graph_examples.runtime.feeds import Feed
from graph_examples.support import cache
from graph_examples.support.digest import digest
from graph_examples.support.errors import Fault, NotApplicableError
from graph_examples.support.notices import progress
from graph_examples.support.options import option_name
from graph_examples.support.tables import format_table, printable

_WORST_SHOWN, _RANKED_SHOWN = 3, 10


@dataclass(frozen=True)
class LayerError:
    """Relative L2 errors against float. `own` and `inherited` add up as vectors to `total`."""

    name: str
    kind: str
    own: float  # From this layer's rounded weights and results, and the conversion of its inputs.
    inherited: float  # What a float layer would make of the errors in its inputs.
    total: float


@dataclass(frozen=True)
class FloatComparison:
    """What a narrow type costs a model."""

    samples: int
    layers: tuple[LayerError, ...]
    output_relative_l2: float
    top1_agreement: float | None  # A fraction of the first output's rows, if it holds classes.
    on_calibration: bool = False  # If so, the figures are optimistic.
    float_layers: tuple[str, ...] = ()
    widened: tuple[str, ...] = ()  # Those of them that were chosen to reach the wanted agreement.
    agreement: float | None = None  # On held-out samples, if it was searched for.
    ranking: tuple[Sensitivity, ...] | None = None
    fault: Fault | None = None  # An overflow or a lost output.

    @property
    def passed(self) -> bool:
        return self.fault is None

    def summary(self) -> str:
        """Give the outputs' error and the worst layers."""
        samples = "calibration sample(s)" if self.on_calibration else "input(s)"
        outputs = f"relative L2 error {self.output_relative_l2:.3g}"
        if self.top1_agreement is not None:
            outputs += f", top-1 agreement {math.floor(100 * self.top1_agreement + 1e-9)} %"
        worst = sorted(self.layers, key=lambda layer: -layer.total)[:_WORST_SHOWN]
        layers = ", ".join(f"{printable(layer.name)} {layer.total:.3g}" for layer in worst)
        lines = [f"Against float, on {self.samples} {samples}: {outputs}"]
        lines.append(f"Largest layer errors: {layers}")
        if self.agreement is not None:
            lines.append(f"Agreement when its layers' types were chosen: {self.agreement:.3f}")
        return "\n".join(lines)

    def format(self) -> str:
        """Tabulate each layer's errors, and the ranking if there is one."""
        rows = [
            [row.name, row.kind, *(f"{x:.2e}" for x in (row.own, row.inherited, row.total))]
            for row in self.layers
        ]
        table = format_table(["Layer", "Kind", "Own", "Inherited", "Total"], rows, "<<>>>")
        lines = ["Relative L2 error against float:", table]
        if worst := max(self.layers, key=lambda layer: layer.own, default=None):
            lines.append(f"Largest own error: {printable(worst.name)}")
        if self.ranking is not None:
            rows = [[r.name, f"{r.own:.4f}", f"{r.output_error:.4f}"] for r in self.ranking]
            titles = ["Most harmful layers", "Own error", "Harm to output"]
            lines += ["", format_table(titles, rows[:_RANKED_SHOWN], "<>>")]
        return "\n".join(lines)

    def layers_json(self) -> list[dict[str, object]]:
        """Give the value of a result's `against_float`."""
        return [asdict(layer) for layer in self.layers]

    def json(self) -> dict[str, object]:
        """Give the value of a result's `quantization`."""
        record: dict[str, object] = {
            "samples": self.samples,
            "layers": [{"name": row.name, "relative_l2": row.total} for row in self.layers],
            "output_relative_l2": self.output_relative_l2,
            "top1_agreement": self.top1_agreement,
            "float_layers": list(self.float_layers),
            "widened": list(self.widened),
            "agreement": self.agreement,
        }
        if self.ranking is not None:
            record["ranking"] = [
                {"name": row.name, "own": row.own, "harm": row.output_error} for row in self.ranking
            ]
        return record


def compare_with_float(
    model: Model, *inputs: Feed, session: Session | None = None, rank: bool = False
) -> FloatComparison:
    """Measure how far an F16 or 8-bit model is from its float form.

    `inputs` are those of one run, as `session.run` takes them. Without them, the model's
    calibration samples serve, or else the default input. The errors are those of
    `session`, which must run `model`; by default they are this machine's, and are cached. `rank`
    also orders the layers by what their own errors do to the outputs, at one float run for each.
    """
    require_float_form(model)
    if session:
        measured = _measure(float_graph(model), session, float_samples(model, inputs))
    else:
        measured = _measure_here(model, inputs)
    return replace(
        measured,
        on_calibration=not inputs and len(model.calibration) > 0,
        float_layers=tuple(float_layers(model.graph)),
        widened=model.precision.widened,
        agreement=model.precision.agreement,
        ranking=rank_layers(model, inputs) if rank else None,
        fault=narrowing_fault(model, *inputs),
    )


def require_float_form(model: Model) -> None:
    """Refuse a model that cannot be compared with float."""
    if not has_float_form(model):
        cause = "runs in F32 already" if model.data_type == "F32" else "is stored in 8 bits"
        raise NotApplicableError(
            f"{model.name} {cause}, so it cannot be compared with float. Give a float model with "
            f"{option_name('data_type', 'F16')} or an 8-bit type, or compare with ref."
        )


def _measure_here(model: Model, inputs: Sequence[Feed]) -> FloatComparison:
    key = digest("errors", comparison_key(model, inputs))
    if (entry := cache.load(CACHE_KIND, key)) is not None:
        count, layers, error, agreement = json.loads(bytes(entry))[:4]
        return FloatComparison(count, tuple(LayerError(*row) for row in layers), error, agreement)
    with exposing(model.graph, model.graph.outputs, "neon") as session:
        measured = _measure(float_graph(model), session, float_samples(model, inputs))
    cache.store(CACHE_KIND, key, json.dumps(astuple(measured)).encode())
    return measured


def _measure(wide: Graph, session: Session, samples: Samples) -> FloatComparison:
    """Run both forms. A layer that `session` does not trace counts as part of the next."""
    layer_sums: dict[Node, Array] = defaultdict(lambda: np.zeros(4))
    output_sums, agreed, apart = np.zeros(2), list[bool](), None
    with ExitStack() as sessions:
        whole = sessions.enter_context(exposing(wide, [*wide.producers(), *wide.outputs], "cpu"))
        for sample in progress(list(samples), "Comparing with float"):
            exact = run_for_values(whole, sample)
            fed = retyped_inputs(sample, wide, session.graph)
            results = zip(wide.outputs, session.graph.outputs, session.run(*fed), strict=True)
            outputs = {t: ours.real(padded(y, ours)).astype(t.dtype) for t, ours, y in results}
            narrow = paired_values(wide, session.graph, session.trace(*fed)) | outputs
            traced = [node for node in wide.nodes if node.output in narrow]
            if apart is None:  # The size of an opaque layer's result may depend on the data.
                cut = (node.output for node in traced if not isinstance(node.op, ops.Opaque))
                apart = LayersApart(wide, cut)
                sessions.enter_context(apart.session)
            unrounded = apart.run(sample, narrow)
            for node in traced:
                ours, own, wanted = (values[node.output] for values in (narrow, unrounded, exact))
                if ours.shape == own.shape == wanted.shape:
                    errors = _squared_error(ours, own), _squared_error(own, wanted)
                    layer_sums[node] += *errors, _squared_error(ours, wanted), _energy(wanted)
            for tensor, ours in outputs.items():
                if ours.shape == exact[tensor].shape:
                    output_sums += _squared_error(ours, exact[tensor]), _energy(exact[tensor])
            if _holds_classes(first := wide.outputs[0]):
                agreed.extend(_best_classes(outputs[first]) == _best_classes(exact[first]))
    layers = tuple(
        LayerError(node.name, node.op.kind, *(_relative(error, sums[3]) for error in sums[:3]))
        for node, sums in layer_sums.items()
    )
    agreement = float(np.mean(agreed)) if agreed else None
    return FloatComparison(len(samples), layers, _relative(*output_sums), agreement)


def _holds_classes(output: Tensor) -> bool:
    return output.is_float and sum(size > 1 for size in output.shape[1:]) == 1


def _best_classes(scores: Array) -> Array:
    return np.asarray(scores.reshape(len(scores), -1).argmax(1))


@np.errstate(invalid="ignore")
def _squared_error(ours: Array, exact: Array) -> float:
    errors = np.subtract(ours, exact, dtype=np.float64).ravel()
    errors[(ours == exact).ravel()] = 0  # Equal infinities.
    return float(errors @ errors)


def _energy(exact: Array) -> float:
    finite = exact[np.isfinite(exact)].astype(np.float64)
    return float(finite @ finite)


def _relative(squared_error: float, energy: float) -> float:
    if not energy:
        return math.inf if squared_error else 0.0
    return math.sqrt(squared_error / energy)
