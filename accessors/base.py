"""The accessor protocol, and how accessors report trouble."""

import os
from typing import Any, Protocol, runtime_checkable

from numpy.typing import NDArray

from graph_examples.support.errors import InputError

Array = NDArray[Any]
FilePath = str | os.PathLike[str]
Shape = tuple[int, ...]


@runtime_checkable
class Accessor(Protocol):
    def access_tensor(self, tensor: Array) -> bool:
        """Fill or consume `tensor` in place. Images are NCHW. False ends the run."""


class AccessorError(InputError):
    """A file is missing, malformed or beyond a limit. The message gives the cause and the cure."""


def unreadable(path: FilePath, error: OSError) -> AccessorError:
    return AccessorError(
        f"Cannot read {path}: {error.strerror or error}. Give the path of a readable file."
    )
