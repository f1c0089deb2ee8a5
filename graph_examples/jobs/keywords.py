"""Gives a function the fields of a record of options as its keyword arguments.

They show in `help` and `inspect.signature`, and mypy checks them, though each is written only once.
"""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol

if TYPE_CHECKING:
    from graph_examples.graph import Graph
    from graph_examples.graph.stream import Stream
    from graph_examples.jobs.options import Source
    from graph_examples.model.description import Model
    from graph_examples.runtime import Session

Fields = ParamSpec("Fields")


class Load(Protocol[Fields]):
    def __call__(
        self, source: "Source", *args: Fields.args, **kwargs: Fields.kwargs
    ) -> "Model": ...


class Prepare(Protocol[Fields]):
    def __call__(
        self,
        model: "Model | Stream | Graph",
        target: str = "neon",
        *args: Fields.args,
        **kwargs: Fields.kwargs,
    ) -> "Session": ...


def loads_with(record: Callable[Fields, object]) -> Callable[[Any], Load[Fields]]:
    return lambda function: _with_fields(function, record)


def prepares_with(record: Callable[Fields, object]) -> Callable[[Any], Prepare[Fields]]:
    return lambda function: _with_fields(function, record)


def _with_fields(function: Any, record: Any) -> Any:
    """Put the record's fields in the place of the function's last parameter, `**options`."""
    own = inspect.signature(function)
    *first, _ = own.parameters.values()
    fields = inspect.signature(record).parameters.values()
    function.__signature__ = own.replace(parameters=[*first, *fields])
    return function
