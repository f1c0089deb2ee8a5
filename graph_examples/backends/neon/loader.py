"""Loads a compiled model into this process, and runs it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from graph_examples.backends.neon.compiled import CompiledModel
from graph_examples.backends.neon.layout import REGION_SHIFT, Region, allocate
from graph_examples.backends.neon.thread_pool import ThreadPool
from graph_examples.codegen.host import address_of
from graph_examples.codegen.linker import LoadedCode
from graph_examples.frames.fitting import Fitter, Fitting, FrameInput
from graph_examples.graph import Array
from graph_examples.support.affinity import Cores
from graph_examples.support.errors import TargetError
from graph_examples.support.limits import require_memory


class LoadedModel:
    """A compiled model with its code mapped, its arena allocated and its threads started."""

    def __init__(self, model: CompiledModel, cores: Cores | None = None) -> None:
        if not model.machine.runs_here():
            raise TargetError(
                f"This model is compiled for {model.machine.title}, which this processor lacks. "
                "Compile it for this machine."
            )
        require_memory("This network", tensors=model.arena_bytes)
        objects = model.modules
        if model.form == "ir":
            from graph_examples.codegen import jit

            objects = [jit.object_code(module.decode(), model.machine) for module in objects]
        self.model, self.arena = model, allocate(model.arena_bytes)
        self._inputs = [place.within(self.arena) for place in model.inputs]
        self._outputs = [place.within(self.arena) for place in model.outputs]
        pairs = model.table.input_words.reshape(-1, 2)
        self._input_words = {n: pairs[pairs[:, 0] == n, 1] for n in set(pairs[:, 0].tolist())}
        if self._input_words:  # They change for each run, so this table is a copy.
            model = replace(model, table=replace(model.table, loops=model.table.loops.copy()))
        self._loops = model.table.loops
        self._fitters: dict[tuple[int, Fitting], Fitter] = {}
        self.threads = ThreadPool(model, LoadedCode(objects), self.arena, cores)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        if self._input_words:
            with self.reading(inputs):
                self.threads.run(0, self.model.table.step_count)
        else:
            self.copy_in(inputs)
            self.threads.run(0, self.model.table.step_count)
        return self.copy_out()

    def run_frames(self, inputs: Sequence[Array | FrameInput]) -> list[Array]:
        for number, (place, given) in enumerate(zip(self._inputs, inputs, strict=True)):
            if not isinstance(given, FrameInput):
                place[...] = given
                continue
            if not (fitter := self._fitters.get(key := (number, given.fitting))):
                fitter = Fitter(given.fitting, place.strides[1:], self.model.threads)
                self._fitters[key] = fitter
            fitter.aim(given.frame, address_of(place))
            self.threads.fit(fitter)
        self.threads.run(0, self.model.table.step_count)
        return self.copy_out()

    @contextmanager
    def reading(self, inputs: Sequence[Array]) -> Iterator[None]:
        """Copy the inputs in, but for those that the calls can read where they are for a while."""
        original = self.model.table.loops
        try:
            for number, (place, array) in enumerate(zip(self._inputs, inputs, strict=True)):
                words = self._input_words.get(number)
                layout = array.dtype, array.shape, array.strides
                if words is None or layout != (place.dtype, place.shape, place.strides):
                    place[...] = array
                    continue
                start = Region.ARENA << REGION_SHIFT | self.model.inputs[number].offset
                self._loops[words] = original[words] + (array.ctypes.data - start)
            yield
        finally:
            for words in self._input_words.values():
                self._loops[words] = original[words]

    def copy_in(self, inputs: Sequence[Array]) -> None:
        for place, array in zip(self._inputs, inputs, strict=True):
            place[...] = array

    def copy_out(self) -> list[Array]:
        return [place.copy() for place in self._outputs]

    def close(self) -> None:
        self.threads.close()
