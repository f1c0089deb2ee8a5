"""What the sources of weights share: a record of what they gave, and checks on their files."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from accessors.base import unreadable
from graph_examples.graph import Array, Constant, Graph
from graph_examples.graph.parameters import Parameter
from graph_examples.model.description import WeightsInfo
from graph_examples.support.digest import digest
from graph_examples.support.errors import GraphError, InputError

WeightsKind = Literal["pretrained", "data", "file", "synthetic"]
_CHUNK_BYTES = 2**18  # It stays in the L2 cache between the read and the digest.
_MOST_NAMED = 8


class WeightLoader(ABC):
    """Gives a stream its weights. `finish` reports, together, all that could not be found."""

    def __init__(self, kind: WeightsKind, origin: str = "") -> None:
        self.elements = 0
        self._kind, self._origin = kind, origin
        self._digests: dict[str, str] = {}
        self._missing: list[str] = []

    def get(self, parameter: Parameter, graph: Graph) -> Constant:
        key = self._key(parameter)
        if key in self._digests:
            raise GraphError(
                f"Layer '{parameter.layer}' would take its {parameter.role} from '{key}', "
                "as another layer does. Rename one of them."
            )
        values = self._find(key, parameter, graph)
        if values is None:
            self._missing.append(key)
            shape, dtype = parameter.shape, parameter.dtype
            values = Constant(shape, dtype, f"missing {key}", lambda: np.zeros(shape, dtype))
        self._digests[key] = values.digest
        self.elements += int(np.prod(parameter.shape))
        return values

    def finish(self) -> WeightsInfo:
        """Say where the weights came from, once the graph is complete."""
        return WeightsInfo(self._kind, digest(*self._digests.values()), self._origin)

    @abstractmethod
    def _key(self, parameter: Parameter) -> str: ...

    @abstractmethod
    def _find(self, key: str, parameter: Parameter, graph: Graph) -> Constant | None: ...


def abridged(names: Sequence[str]) -> str:
    """Join the first few names of a list, for a message."""
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def stored_constant(
    parameter: Parameter,
    read: Callable[[], Array],
    path: Path,
    form: str = "",
    span: range | None = None,
    known: str | None = None,
) -> Constant:
    """Make a lazy constant of what `read` finds in a file, or in a `span` of it, in some `form`.

    It is known by the digest of those bytes, which is checked again once they have been read: a
    file that changes meanwhile must not be cached under its old digest. It may be `known` already.
    """
    content = known or digest_file(path, span)

    def load() -> Array:
        values = read()
        if digest_file(path, span) != content:
            raise InputError(f"{path} changed after the network was loaded. Load it again.")
        return np.asarray(values, parameter.dtype).reshape(parameter.shape)

    key = digest(content, form, str(parameter.shape), parameter.dtype.str)
    return Constant(parameter.shape, parameter.dtype, key, load)


def digest_file(path: Path, span: range | None) -> str:
    """Digest a file, or a span of its bytes."""
    try:
        with open(path, "rb", buffering=0) as file:
            span = range(os.fstat(file.fileno()).st_size) if span is None else span
            buffer = memoryview(bytearray(min(len(span), _CHUNK_BYTES)))
            file.seek(span.start)
            starts = span[::_CHUNK_BYTES]
            return digest(
                *(digest(buffer[: file.readinto(buffer[: span.stop - at])]) for at in starts)
            )
    except OSError as error:
        raise unreadable(path, error) from error
