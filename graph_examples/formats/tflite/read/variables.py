"""TFLite's two kinds of state: resource variables, and the variable tensors of an LSTM."""

from collections.abc import Callable
from dataclasses import replace

from graph_examples.formats.tflite.read import lstm
from graph_examples.formats.tflite.read.reader import OperatorReader
from graph_examples.formats.tflite.subgraph import Operator
from graph_examples.graph import Graph, Tensor, ops
from graph_examples.graph.ops.base import require

STATE_OPERANDS = slice(lstm.HIDDEN, lstm.CELL + 1)  # Of an LSTM.


class Variables:
    """Follows each variable through one run. A read gives whatever was last assigned."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._names: dict[Tensor, str] = {}  # Of each handle, and each variable tensor.
        self._initial: dict[str, Tensor] = {}
        self._before: dict[str, Tensor] = {}  # What the last run left, if this one reads that.
        self._now: dict[str, Tensor] = {}

    def follow(self, operator: Operator, known: Callable[[Tensor], Tensor]) -> Tensor | None:
        """Carry out one of `RESOURCE_OPERATORS`, and return the value that a read gives."""
        match operator.name:
            case "VAR_HANDLE":
                parts = (operator.options[key] or b"" for key in ("Container", "SharedName"))
                name = b"/".join(parts).decode(errors="backslashreplace").removeprefix("/")
                self._names[operator.outputs[0]] = name
            case "ASSIGN_VARIABLE":
                handle, value = operator.inputs
                self._now[self._names[handle]] = known(value)
            case "READ_VARIABLE":
                value = self._read(self._names[operator.inputs[0]], operator.outputs[0])
                require(value.dtype == operator.outputs[0].dtype, "its variable is of another type")
                return value
            case _:
                require(not self._now, "it comes after the use of a variable")
                for step in operator.options["Body"].operators:
                    require(
                        step.name in ("VAR_HANDLE", "ASSIGN_VARIABLE"),
                        "it computes its first values",
                    )
                    self.follow(step, lambda tensor: tensor)
                require(all(x.constant for x in self._now.values()), "it assigns no constants")
                self._initial, self._now = self._initial | self._now, {}
        return None

    def lstm(self, layer: OperatorReader) -> Tensor:
        """Translate a sequence LSTM, whose state is in two of its operands."""
        inputs, names = list(layer.inputs), []
        for declared in inputs[STATE_OPERANDS]:
            require(declared.constant is None, "its state is no variable")
            name = self._names.setdefault(declared, f"{declared.name} #{len(self._names)}")
            self._initial.setdefault(name, lstm.initial_state(declared))
            names.append(name)
        before, now = dict(self._before), dict(self._now)
        try:
            inputs[STATE_OPERANDS] = map(self._read, names)
            layer.inputs = inputs
            result, *state = lstm.sequence_lstm(layer)
        except Exception:  # The layer goes to LiteRT, and takes its state along.
            self._before, self._now = before, now
            raise
        self._now.update(zip(names, state, strict=True))
        return result

    def finish(self) -> None:
        """Keep the last values for the next run."""
        for name, before in self._before.items():
            layer = OperatorReader(
                self._graph, name, Operator("ASSIGN_VARIABLE", (), (before,)), ()
            )
            after = layer.relabelled(self._now[name], before)
            is_alike = (before.shape, before.dtype) == (after.shape, after.dtype)
            require(is_alike, f"variable '{name}' changes its shape or its type")
            self._graph.add(ops.WriteState(name), after, name=f"{name}/write")

    def _read(self, name: str, declared: Tensor | None = None) -> Tensor:
        if name not in self._now:
            require(name in self._initial, f"variable '{name}' has no first value")
            initial = replace(self._initial[name], name=f"{name}/initial")
            if declared and declared.dtype == initial.dtype:  # A variable holds bare codes.
                initial = replace(initial, quantization=declared.quantization)
            read = self._graph.add(ops.ReadState(name), initial, name=name)
            self._before[name] = self._now[name] = read
        return self._now[name]
