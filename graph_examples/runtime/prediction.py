"""Takes a model from pictures to answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import cast

from accessors.detections import Detection
from accessors.masks import Segment
from accessors.pictures import Picture, as_frame
from accessors.top import Prediction
from graph_examples.frames.fitting import FrameInput
from graph_examples.graph import Array
from graph_examples.model import feeding, heads
from graph_examples.model.answers import AnswerReader
from graph_examples.model.description import Model
from graph_examples.runtime.feeds import Feed, in_order
from graph_examples.support.errors import InputError

Run = Callable[[Sequence[Array | FrameInput]], list[Array]]


@dataclass(frozen=True)
class Answers:
    """What a model says of a picture. What its task does not give is None."""

    outputs: list[Array]
    top: Sequence[Prediction] | None = None
    detections: Sequence[Detection] | None = None
    segments: Sequence[Segment] | None = None


class Predictor:
    """Holds all about a model's pictures and answers that is the same for each prediction.

    `takes_frames` says of each picture input, by its place, whether `run` can fit a frame to it.
    """

    def __init__(self, model: Model, takes_frames: Callable[[int], bool]) -> None:
        self._model, is_affine = model, model.image_format.is_affine
        heads.check_head(model)
        self._places = feeding.picture_inputs(model.graph)
        self._others = feeding.other_inputs(model.graph)
        self._reader = AnswerReader(model)
        self._is_colour = feeding.input_channels(model.graph) == 3
        fittings = feeding.fittings(model) if is_affine else {}
        self._fittings = {place: one for place, one in fittings.items() if takes_frames(place)}

    def predict(
        self, run: Run, given: Sequence[Picture | Feed], min_score: float | None
    ) -> Answers:
        model, count = self._model, len(self._places)
        if len(given) < count or bool(given[count:]) != bool(self._others):
            rest = "".join(f", then '{tensor.name}'" for tensor in self._others)
            raise InputError(f"{model.name} takes {count} picture(s){rest}, but got {len(given)}.")
        if min_score is not None and not (isinstance(min_score, Real) and 0 <= min_score <= 1):
            raise InputError(f"min_score is a number from 0 to 1, and not {min_score!r}.")
        feeds = cast(Sequence[Feed], given[count:])
        inputs: list[Array | FrameInput] = [*in_order(self._others, feeds)] if feeds else []
        pictures = map(feeding.located, cast(Sequence[Picture], given[:count]))
        frames = [as_frame(picture, is_for_colour=self._is_colour) for picture in pictures]
        for place, frame in zip(self._places, frames, strict=True):
            if fitting := self._fittings.get(place):
                inputs.insert(place, FrameInput(frame, fitting))
            else:
                inputs.insert(place, feeding.picture_input(model, [frame], place))
        outputs = run(inputs)
        for answer in self._reader.read(outputs, frames[:1], min_score):
            return Answers(outputs, answer.top, answer.detections, answer.segments)
        return Answers(outputs)
