"""Scores how much of float's answers a narrow graph keeps, on samples that it has not seen."""

from collections.abc import Sequence

import numpy as np

from graph_examples.graph import Array, Graph, Node, Tensor, ops
from graph_examples.graph.origins import origins
from graph_examples.model.description import Model
from graph_examples.model.feeding import as_nchw, picture_inputs, picture_tensor, retyped_inputs
from graph_examples.quantize.faults import judged_tensors
from graph_examples.quantize.observation import Samples, exposing, run_for_values, simulator

_BRIGHTNESS = (0.25, 1.5)
_MOST_HELD_OUT = 8
_DECISIVE = 0.2  # Values whose softmax seldom gives a class this much are no logits.


def split_samples(samples: Samples) -> tuple[Samples, Samples]:
    """Divide samples into those to calibrate on and those to judge on. One alone does both."""
    if len(samples) < 2:
        return samples, samples
    # Ranges from half of the samples would clip far more than those of the model that is made.
    step = min(len(samples), max(4, len(samples) // _MOST_HELD_OUT))
    held = range(step - 1, len(samples), step)[:_MOST_HELD_OUT]
    return [s for i, s in enumerate(samples) if i not in held], [samples[i] for i in held]


def exposures(model: Model, sample: Sequence[Array], mirror: bool = False) -> list[Sequence[Array]]:
    """List a sample and, if it is a picture, its darker and brighter forms.

    With `mirror`, those of a lone picture are followed by their mirror images.
    """
    graph = model.graph
    if not (model.preprocessing and model.knows_pixels and picture_tensor(graph).is_float):
        return [sample]
    described = model.preprocessing.mean, model.preprocessing.deviation
    mean, deviation = (np.reshape(values, (-1, 1, 1)) for values in described)
    forms = [list(sample) for _ in _BRIGHTNESS]
    for place in picture_inputs(graph):
        pixels = as_nchw(graph, np.asarray(sample[place]), place) * deviation + mean
        if pixels.min() < -1 or pixels.max() > 256:
            return [sample]  # Tensors that only have a picture's shape.
        for form, gain in zip(forms, _BRIGHTNESS, strict=True):
            form[place] = np.empty_like(sample[place])
            exposed = (np.clip(pixels * gain, 0, 255) - mean) / deviation
            as_nchw(graph, form[place], place)[...] = exposed
    if not mirror or len(sample) > 1:
        return [sample, *forms]
    mirrored = np.empty_like(sample[0])
    as_nchw(graph, mirrored)[...] = as_nchw(graph, np.asarray(sample[0]))[..., ::-1]
    return [sample, *forms, *exposures(model, [mirrored])]


class Agreement:
    """Holds a model's float answers on `samples`, and scores narrow forms of it from 0 to 1.

    For a classifier, a score is the probability that the two put on the same classes. For any
    other output it is 1 less the relative L2 error. A sample scores as its worst output does.
    """

    def __init__(self, model: Model, samples: Samples) -> None:
        self._model, self._samples = model, samples
        self._softmax = _final_softmax(model, model.graph)
        tensors = self.tensors(model.graph)
        found = origins(model.graph)
        self._are_scores = [found[tensor].role == "probabilities" for tensor in tensors]
        self._exact = self._run(model.graph)
        self._has_logits = self._softmax is not None or (
            model.task == "classify"
            and bool(tensors)
            and not self._are_scores[0]
            and all(run[0].ndim and run[0].size > len(run[0]) for run in self._exact)
            and np.mean([self._shares(run[0]).max(1) for run in self._exact]) > _DECISIVE
        )

    def tensors(self, graph: Graph) -> list[Tensor]:
        """List what is compared. A final softmax gives way to its logits, which have no ties."""
        tensors = judged_tensors(graph)
        if softmax := _final_softmax(self._model, graph):
            tensors[0] = softmax.inputs[0]
        return tensors

    def scores(self, narrowed: Graph) -> Array:
        """Score each sample."""
        runs = zip(self._run(narrowed), self._exact, strict=True)
        return np.array(
            [
                min(map(self._score, range(len(ours)), ours, exact), default=1)
                for ours, exact in runs
            ]
        )

    def _run(self, graph: Graph) -> list[list[Array]]:
        tensors = self.tensors(graph)
        with exposing(graph, tensors, simulator(graph)) as session:
            fed = (retyped_inputs(sample, self._model.graph, graph) for sample in self._samples)
            runs = [run_for_values(session, inputs) for inputs in fed]
        return [[t.real(run[t]).astype(np.float64) for t in tensors] for run in runs]

    @np.errstate(all="ignore")
    def _score(self, index: int, ours: Array, exact: Array) -> float:
        if ours.shape != exact.shape:
            return 1.0  # Its size depends on the data, so there is nothing to line up.
        if index == 0 and self._has_logits and np.isfinite(exact).all():
            overlap = np.minimum(self._shares(ours), self._shares(exact)).sum(1).mean()
            return float(np.nan_to_num(overlap))
        finite = np.isfinite(exact)
        error, size = np.linalg.norm(ours[finite] - exact[finite]), np.linalg.norm(exact[finite])
        # Scores are measured against one certain answer, as an empty scene has none.
        least = 1.0 if self._are_scores[index] else 1e-30
        return max(0.0, float(np.nan_to_num(1 - error / max(float(size), least))))

    @np.errstate(invalid="ignore")
    def _shares(self, logits: Array) -> Array:
        """Give each row's softmax."""
        op = self._softmax and self._softmax.op
        if isinstance(op, ops.Softmax):
            rows = op.beta * logits.reshape(-1, logits.shape[-1])
        else:
            rows = logits.reshape(len(logits), -1)
        terms = np.exp(rows - rows.max(1, keepdims=True))
        return np.asarray(terms / terms.sum(1, keepdims=True))


def _final_softmax(model: Model, graph: Graph) -> Node | None:
    """Find the softmax whose result is a classifier's first output."""
    maker, *others = origins(graph)[graph.outputs[0]].makers
    is_softmax = maker is not None and isinstance(maker.op, ops.Softmax) and not others
    return maker if is_softmax and model.task == "classify" else None
