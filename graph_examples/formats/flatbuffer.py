"""What the writers of TFLite and TOSA files add to the `flatbuffers` builder."""

from collections.abc import Iterable, Sequence

import flatbuffers
import numpy as np

from graph_examples.support.errors import InputError
from graph_examples.support.limits import megabytes

MAX_FLATBUFFER_BYTES = 2**31 - 2**24
_DATA_ALIGNMENT = 16


def start(weight_bytes: int) -> flatbuffers.Builder:
    if weight_bytes > MAX_FLATBUFFER_BYTES:
        raise InputError(
            f"The weights take {megabytes(weight_bytes)}, and this format holds at most "
            f"{megabytes(MAX_FLATBUFFER_BYTES)}. Quantise the model, or export it as ONNX."
        )
    return flatbuffers.Builder(weight_bytes + 2**20)


def data_vector(builder: flatbuffers.Builder, content: bytes) -> int:
    """Write bytes, aligned so that a runtime can use them where they lie."""
    builder.Prep(_DATA_ALIGNMENT, len(content))
    return int(builder.CreateByteVector(content))


def number_vector(builder: flatbuffers.Builder, values: Iterable[float], dtype: str = "<i4") -> int:
    return int(builder.CreateNumpyVector(np.array(list(values), dtype)))


def table_vector(builder: flatbuffers.Builder, offsets: Sequence[int]) -> int:
    builder.StartVector(4, len(offsets), 4)
    for offset in reversed(offsets):
        builder.PrependUOffsetTRelative(offset)
    return int(builder.EndVector())
