"""Seeded models that are sound but odd, and seeded damage to them.

For a longer run than the tests make: python -m tests.onnx_format.fuzzing FIRST_SEED COUNT
"""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx

from graph_examples.formats.onnx import read_onnx
from graph_examples.support.errors import GraphExamplesError, InputError
from tests.onnx_format.models import (
    Sketch,
    assert_close,
    opaque_nodes,
    read,
    run,
    run_in_runtime,
    to_model,
)

_SMALL_ELEMENTS = 10**6
_ODD_NUMBERS = (-(2**63), -7, -1, 0, 1, 2, 3, 5, 2**31, 2**40, 2**63 - 1)


def _pick(sketch, *choices):
    return choices[sketch.rng.integers(len(choices))]


def _numbers(sketch, low, high, count):
    return sketch.rng.integers(low, high + 1, count).tolist()


def _window(sketch, kernel):
    pads = [int(sketch.rng.integers(size)) for size in kernel * 2]
    padding = _pick(
        sketch,
        {"pads": pads},
        {"pads": pads},
        {"auto_pad": "SAME_UPPER"},
        {"auto_pad": "SAME_LOWER"},
    )
    strides = _numbers(sketch, 1, 2, 2)
    if "auto_pad" in padding:  # ONNX Runtime shifts a window that is narrower than its stride.
        strides = list(map(min, strides, kernel))
    return {"kernel_shape": kernel, "strides": strides} | padding


def _image_layers(s, x, shape):
    kernel, channels = _numbers(s, 1, 3, 2), shape[1]
    groups, window = _pick(s, 1, channels), _window(s, kernel)
    rounding = {"ceil_mode": _pick(s, 0, 1)} if "pads" in window and s.opset >= 10 else {}
    scales = np.float32([1, 1, *_numbers(s, 1, 3, 2)])
    return [
        lambda: s.Conv(
            x, s.filters(2 * groups, channels // groups, *kernel), group=groups, **window
        ),
        lambda: s.ConvTranspose(x, s.filters(channels, 3, *kernel), s.random(3), **window),
        lambda: s.MaxPool(x, **window, **rounding),
        lambda: s.AveragePool(x, count_include_pad=_pick(s, 0, 1), **window, **rounding),
        lambda: s.GlobalAveragePool(x),
        lambda: s.LRN(x, size=3, alpha=0.5),
        lambda: s.Upsample(x, scales) if s.opset == 9 else s.Resize(x, np.float32([]), scales),
        lambda: s.DepthToSpace(x, blocksize=2),
        lambda: s.SpaceToDepth(x, blocksize=2),
    ]


def _layers(s, x, shape):
    rank = len(shape)
    axis, other = _numbers(s, 0, rank - 1, 2)
    partial = [_pick(s, size, 1) for size in shape[other:]]
    regrouped = [*shape[:axis], -1, *shape[max(axis, other) + 1 :]]
    pads = _numbers(s, 0, 1, 2 * rank)
    return [
        lambda: s.Transpose(x, perm=s.rng.permutation(rank).tolist()),
        lambda: s.Reshape(x, regrouped),
        lambda: s.Reshape(x, [*shape[:axis], _pick(s, 1, 2), -1, *shape[axis + 1 :]]),
        lambda: s.Reshape(x, s.rng.permutation(shape)),
        lambda: s.MatMul(s.Flatten(x, axis=1), s.random(int(np.prod(shape[1:])), 3)),
        lambda: s.MatMul(x, s.random(shape[-1], 4)),
        lambda: _pick(s, s.Add, s.Mul, s.Max)(x, s.random(*partial)),
        lambda: s.Sub(s.input(*partial), x),
        lambda: s.PRelu(x, s.random(*partial)),
        lambda: s.Concat(x, s.Atan(x), s.input(*shape), axis=axis),
        lambda: s.Softmax(x, axis=axis),
        lambda: s.Split(x, axis=axis, outputs=2)[1],
        lambda: s.Slice(x, [_pick(s, 0, 1, -2, -99)], [99], [axis - rank], [_pick(s, 1, 2)]),
        lambda: s.Gather(x, np.int64(-1), axis=axis),
        lambda: s.Pad(x, pads, 0.5) if s.opset >= 11 else s.Pad(x, pads=pads),
        lambda: s.ReduceMean(x, axes=sorted({axis, other}), keepdims=_pick(s, 0, 1)),
        lambda: s.BatchNormalization(x, *s.random(3, shape[1]), np.exp(s.random(shape[1]))),
        lambda: s.Mul(x, s.Sigmoid(x)),
        lambda: s.Relu(x),
    ]


def sound_model(seed):
    """A chain of random layers that ONNX Runtime runs, with its inputs and its outputs."""
    s = Sketch(seed=seed)
    s.opset = _pick(s, 9, 11, 13, 17, 19)
    x = s.image(_pick(s, 1, 2), _pick(s, 1, 4, 6), *_numbers(s, 4, 7, 2))
    expected = run_in_runtime(s.model(x), s.feed)
    for _ in range(6):
        shape = expected[0].shape
        if len(shape) < 2:
            break
        lists = s.nodes, s.inputs, s.weights, s.feed
        lengths = list(map(len, lists))
        as_image = len(shape) == 4 and s.rng.random() < 0.4
        y = _pick(s, *(_image_layers if as_image else _layers)(s, x, shape))()
        result = None
        with suppress(Exception):  # The layer does not suit this shape or opset.
            result = run_in_runtime(s.model(y), s.feed)
        if result and result[0].size:
            x, expected = y, result
        else:
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]
    return s.model(x), s.feed, expected


def check_sound(seed, folder):
    """Reading gives ONNX Runtime's answer, and so does writing what was read."""
    model, feed, expected = sound_model(seed)
    graph = read(model, folder)
    assert_close(run(graph, feed), expected)
    try:
        written = to_model(graph)
    except InputError:
        assert opaque_nodes(graph) and model.opset_import[0].version < 14
    else:
        assert_close(run_in_runtime(written, feed), expected)


def _fields(message):
    """Each number and string in a message, as a function that reads it and one that sets it."""
    for field, value in message.ListFields():
        repeated = hasattr(value, "append")
        if field.message_type:
            for inner in value if repeated else [value]:
                yield from _fields(inner)
        elif repeated:
            for index, item in enumerate(value):
                yield item, lambda new, value=value, index=index: value.__setitem__(index, new)
            yield None, lambda _, value=value: value.pop()
        else:
            yield value, lambda new, name=field.name: setattr(message, name, new)


def damaged(model, rng):
    """The model's bytes after one kind of harm: a cut, flipped bytes, or a field set awry."""
    content = bytearray(model.SerializeToString())
    kind = rng.integers(8)
    if kind == 0:
        return content[: rng.integers(len(content))]
    if kind < 3:
        for place in rng.integers(len(content), size=rng.integers(1, 4)):
            content[place] = rng.integers(256)
        return content
    copy = onnx.load_model_from_string(bytes(content))
    fields = list(_fields(copy))
    words = [value for value, _ in fields if isinstance(value, str)] + [""]
    old, put = fields[rng.integers(len(fields))]
    number = _ODD_NUMBERS[rng.integers(len(_ODD_NUMBERS))]
    new = {
        str: words[rng.integers(len(words))],
        float: float(rng.choice([0, -1, np.inf, np.nan])),
        bytes: isinstance(old, bytes) and np.int64(number).tobytes() + old[8:],
    }.get(type(old), number)
    with suppress(ValueError):  # The field cannot hold it.
        put(new)
    return copy.SerializeToString()


def check_damaged(model, seed, folder):
    """Whether the damaged model still ran. Any error but one of ours escapes."""
    path = folder / "damaged.onnx"
    path.write_bytes(damaged(model, np.random.default_rng(seed)))
    try:
        graph = read_onnx(path)
        tensors = [*graph.inputs, *(t for node in graph.nodes for t in node.inputs + node.outputs)]
        if all(tensor.size < _SMALL_ELEMENTS for tensor in tensors):
            run(graph, [np.ones(tensor.shape, tensor.dtype) for tensor in graph.inputs])
    except GraphExamplesError:
        return False
    return True


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(first, first + count):
            print(seed, flush=True)
            check_sound(seed, Path(scratch))
            victim = sound_model(seed)[0]
            for harm in range(20):
                check_damaged(victim, 20 * seed + harm, Path(scratch))
