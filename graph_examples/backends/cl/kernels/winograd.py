"""Winograd's F(m×m, 3×3): a transform, a matrix product for each point, and back.

The transforms compute in float, and store values of the layer's type.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from graph_examples.backends.cl.kernels.convolution import Convolution
from graph_examples.backends.cl.kernels.epilogue import TileWriter
from graph_examples.backends.cl.kernels.source import C_TYPES, Kernel, block, kernel_over, scratch
from graph_examples.backends.cl.kernels.vectors import Lanes, literal, register_type
from graph_examples.backends.cl.tiles import Family
from graph_examples.backends.common.epilogue import Epilogue
from graph_examples.backends.common.window import ONE_PIXEL
from graph_examples.backends.winograd import Matrices, toom_cook
from graph_examples.graph import Array, Constant, Tensor
from graph_examples.graph.views import View
from graph_examples.support.rounding import ceil_div

# By the side of a patch. With whole points, most of a transform is additions.
_POINTS = {2: (1.0,), 4: (1.0, 2.0)}
# Points nearer to one magnify the rounding of halves less.
_HALF_POINTS = {2: (1.0,), 4: (0.5**0.5, 2**0.5)}
# Keeps the planes of the points from falling on the same sets of a cache.
_PLANE_GAP = 80
_MAX_SCRATCH_FLOATS = 2**26


@dataclass(frozen=True)
class Winograd:
    """Computes `layer` in square patches of `outputs` pixels a side."""

    layer: Convolution
    outputs: int

    @property
    def side(self) -> int:
        return self.outputs + 2

    @property
    def matrices(self) -> Matrices:
        return toom_cook(
            *(_POINTS if self.layer.precision == "f32" else _HALF_POINTS)[self.outputs]
        )

    @property
    def headroom(self) -> float:
        """The power of two that keeps transformed inputs within their type, and is undone after."""
        growth = np.abs(self.matrices.inputs).sum(1).max() ** 2
        return 1.0 if self.layer.precision == "f32" else 2.0 ** math.ceil(math.log2(growth))

    @property
    def axes(self) -> dict[str, int]:
        batch, rows, columns, _ = self.layer.y_shape
        m = self.outputs
        return {"image": batch, "row": ceil_div(rows, m), "column": ceil_div(columns, m)}

    @property
    def patches(self) -> int:
        return int(np.prod(list(self.axes.values())))

    def applies(self, family: Family) -> bool:
        layer = self.layer
        channels = layer.x_shape[3], layer.y_shape[3]
        return (
            all((a.kernel, a.stride, a.dilation) == (3, 1, 1) for a in (layer.down, layer.across))
            and layer.groups == 1
            and layer.precision != "int8"
            and min(channels) >= 16
            and channels[0] % family.least_depth[layer.precision] == 0
            and self.side**2 * self.patches * max(channels) <= _MAX_SCRATCH_FLOATS
        )

    def products(self) -> Convolution:
        """The middle step: a pointwise convolution of the patches, with a group for each point."""
        layer, points = self.layer, self.side**2
        filters, _, _, channels = layer.weights.shape
        matrix = np.kron(self.matrices.filters, self.matrices.filters).astype(np.float32)

        def transform(values: Array) -> Array:
            taps = values.reshape(filters, 9, channels).swapaxes(0, 1).reshape(9, -1)
            return np.asarray(matrix @ taps.astype(np.float32, copy=False), layer.dtype)

        weights = Constant.derive(
            f"winograd{self.outputs}",
            transform,
            layer.weights.data,
            shape=(points * filters, 1, 1, channels),
            dtype=layer.dtype,
        )
        planes = self.patches * channels + _PLANE_GAP, self.patches * filters + _PLANE_GAP
        return Convolution(
            batch=self.patches,
            down=ONE_PIXEL,
            across=ONE_PIXEL,
            groups=points,
            group_inputs=channels,
            group_filters=filters,
            weights=Tensor.of("weights", weights),
            x=View(scratch(points * planes[0], layer.dtype), 0, channels),
            y=View(scratch(points * planes[1], layer.dtype), 0, filters),
            epilogue=Epilogue({}),
            group_steps=planes,
        )

    def transform_input(self, middle: Convolution, family: Family) -> Kernel:
        layer, side, (_, height, width, channels) = self.layer, self.side, self.layer.x_shape
        assert middle.group_steps is not None
        lanes = Lanes.fit(channels, family.winograd_widths[self.outputs])
        kind = register_type(layer.dtype, lanes.width)
        body = [
            f"const int c = {lanes.start('vector')};",
            f"const int top = row * {self.outputs} - {layer.down.pad};",
            f"const int left = column * {self.outputs} - {layer.across.pad};",
            f"__global const {self._scalar}* a = "
            f"x + ((image * {height} + top) * {width} + left) * {layer.x.pitch} + c;",
            f"__global {self._scalar}* patch = y + {self._patch} * {channels} + c;",
        ]

        def pixel(i: int, j: int) -> str:
            inside = f"((uint)(top + {i}) < {height}) & ((uint)(left + {j}) < {width})"
            access = lanes.access(layer.x)
            address = access.past("a", (i * width + j) * layer.x.pitch)
            return access.load(f"{inside} ? {address} : blank", lanes.width)

        grid = [[pixel(i, j) for j in range(side)] for i in range(side)]
        lines, results = _sandwich(self.matrices.inputs, grid, kind, 1 / self.headroom)
        body += lines
        planes = lanes.access(middle.x, middle.group_steps[0])
        for point, result in enumerate(results.values()):
            address = planes.past("patch", point * middle.group_steps[0])
            store = lanes.store(planes, "v", address, "vector")
            body += block("", [f"const {kind} v = {result};"], store)
        arguments = {"x": layer.x, "blank": layer.blank(lanes.width), "y": middle.x}
        return self._kernel("winograd_in", lanes, body, arguments, family)

    def transform_output(self, middle: Convolution, family: Family) -> Kernel:
        layer, side, (_, rows, columns, filters) = self.layer, self.side, self.layer.y_shape
        assert middle.group_steps is not None
        m, plane = self.outputs, middle.group_steps[1]
        lanes = Lanes.fit(filters, family.winograd_widths[self.outputs])
        epilogue, kind = TileWriter(layer, lanes), register_type(layer.dtype, lanes.width)
        planes = lanes.access(middle.y, plane)
        grid = [
            [
                planes.load(planes.past("a", (i * side + j) * plane), lanes.width)
                for j in range(side)
            ]
            for i in range(side)
        ]
        lines, results = _sandwich(self.matrices.outputs, grid, kind, self.headroom)
        body = [
            f"const int pixel = (image * {rows} + row * {m}) * {columns} + column * {m};",
            f"const int c0 = {lanes.start('vector')};",
            f"__global const {self._scalar}* a = x + {self._patch} * {filters} + c0;",
            *lines,
            *epilogue.apply(list(results.values()), 0),
        ]
        for p, (i, j) in enumerate(results):
            tests = [f"row * {m} + {i} < {rows}"] if 0 < rows % m <= i else []
            tests += [f"column * {m} + {j} < {columns}"] if 0 < columns % m <= j else []
            store = epilogue.store(p, 0, i * columns + j, "vector")
            body += block(f"if ({' && '.join(tests)})", store) if tests else store
        arguments = {"x": middle.y, **epilogue.arguments}
        return self._kernel("winograd_out", lanes, body, arguments, family)

    @property
    def _scalar(self) -> str:
        return C_TYPES[self.layer.dtype.name]

    @property
    def _patch(self) -> str:
        return f"((image * {self.axes['row']} + row) * {self.axes['column']} + column)"

    def _kernel(
        self, name: str, lanes: Lanes, body: list[str], arguments: dict[str, View], family: Family
    ) -> Kernel:
        label = f"{name} {self.outputs}×{self.outputs}"
        axes, work = self.axes | {"vector": lanes.tiles}, 8 * self.side**2 * lanes.width
        return kernel_over(label, axes, body, arguments, family, work=work)


def _sandwich(
    matrix: Array, grid: Sequence[Sequence[str]], kind: str, gain: float
) -> tuple[list[str], dict[tuple[int, int], str]]:
    """Statements for matrix · grid, and an expression for each element of that · gain matrixᵀ."""
    lines, side = [], range(len(grid))
    for j in side:
        lines += [f"const {kind} d{i}_{j} = {grid[i][j]};" for i in side]
        column = [f"d{i}_{j}" for i in side]
        lines += [f"const {kind} t{i}_{j} = {_dot(row, column)};" for i, row in enumerate(matrix)]
    return lines, {
        (i, j): _dot(gain * matrix[j], [f"t{i}_{k}" for k in side])
        for i, j in product(range(len(matrix)), repeat=2)
    }


def _dot(factors: Array, values: Sequence[str]) -> str:
    """Terms of one magnitude are gathered, so that rows with opposite signs share their work."""
    terms: dict[float, list[str]] = {}
    for factor, value in zip(factors, values, strict=True):
        if factor := np.float32(round(factor, 12)):  # Irrational points leave traces of rounding.
            terms.setdefault(abs(float(factor)), []).append(f"{'+' if factor > 0 else '-'} {value}")
    return " + ".join(
        f"({' '.join(signed)})" + (f" * {literal(size)}" if size != 1 else "")
        for size, signed in sorted(terms.items())
    )
