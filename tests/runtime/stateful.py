"""Small TFLite files that keep state, and what LiteRT makes of a series of frames."""

import flatbuffers
import numpy as np
from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as schema


class File:
    def __init__(self):
        self.model = schema.ModelT()
        self.model.version, self.model.buffers = 3, [schema.BufferT()]
        self.model.operatorCodes, self.model.subgraphs = [], []
        self.begin_subgraph()

    def begin_subgraph(self):
        self.graph = graph = schema.SubGraphT()
        graph.tensors, graph.operators, graph.inputs, graph.outputs = [], [], [], []
        self.model.subgraphs.append(graph)

    def tensor(self, shape, kind, scale=None, zero_point=0, variable=False):
        tensor = schema.TensorT()
        tensor.name, tensor.shape = f"t{len(self.graph.tensors)}", list(shape)
        tensor.type, tensor.isVariable = getattr(schema.TensorType, kind.upper()), variable
        if scale:
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale, tensor.quantization.zeroPoint = [scale], [zero_point]
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def constant(self, values, *quantization):
        index = self.tensor(values.shape, values.dtype.name, *quantization)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(schema.BufferT(values.reshape(-1).view(np.uint8)))
        return index

    def add(self, name, inputs, outputs, table=None, intermediates=None, **options):
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, name)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        operator.opcodeIndex, operator.intermediates = len(self.model.operatorCodes), intermediates
        operator.inputs, operator.outputs = inputs, outputs
        if table:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, table)
            operator.builtinOptions = getattr(schema, f"{table}T")(**options)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return outputs and outputs[0]

    def handle(self, name):
        made = [self.tensor((), "resource")]
        return self.add("VAR_HANDLE", [], made, "VarHandleOptions", container="", sharedName=name)

    def save(self, path):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        path.write_bytes(builder.Output())
        return path


def delay_line(path, kind="float32", last="ADD"):
    """Adds each frame to the one of two runs before, which passes through two variables."""
    f, scales = File(), (0.5, 3) if kind == "int8" else ()
    x, near, far, y = (f.tensor((1, 6), kind, *scales) for _ in range(4))
    f.add("CALL_ONCE", [], [], "CallOnceOptions", initSubgraphIndex=1)
    first, second = f.handle("near"), f.handle("far")
    f.add("READ_VARIABLE", [first], [near])
    f.add("READ_VARIABLE", [second], [far])
    f.add("ASSIGN_VARIABLE", [second, near], [])
    f.add("ASSIGN_VARIABLE", [first, x], [])
    f.add(last, [x, far], [y], *(["AddOptions"] if last == "ADD" else []))
    f.graph.inputs, f.graph.outputs = [x], [y]
    f.begin_subgraph()
    for start, name in enumerate(("near", "far"), 1):
        values = np.arange(start, start + 6).astype(kind).reshape(1, 6)
        f.add("ASSIGN_VARIABLE", [f.handle(name), f.constant(values, *scales)], [])
    return f.save(path)


def int8_lstm(path, time_major=False, features=7, cell_scale=2**-11, clip=10.0, x_scale=0.02):
    f, rng, size = File(), np.random.default_rng(0), 5
    steps = (3, 2) if time_major else (2, 3)
    x, hidden = f.tensor((*steps, features), "int8", x_scale, -9), (1 / 140, -4)
    scales = rng.uniform(0.002, 0.02, 8) * np.repeat([(7 / features) ** 0.5, 1], 4)
    weights = [
        f.constant(rng.integers(-127, 128, (size, width), np.int8), scale)
        for width, scale in zip([features] * 4 + [size] * 4, scales, strict=True)
    ]
    biases = [f.constant(rng.integers(-999, 999, size, np.int32), x_scale * s) for s in scales[:4]]
    state = [
        f.tensor((2, size), "int8", *hidden, variable=True),
        f.tensor((2, size), "int16", cell_scale, variable=True),
    ]
    y = f.add(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        [x, *weights, -1, -1, -1, *biases, -1, -1, *state, -1, -1, -1, -1],
        [f.tensor((*steps, size), "int8", *hidden)],
        "UnidirectionalSequenceLSTMOptions",
        [*(f.tensor((0,), "float32") for _ in range(4)), f.tensor((0,), "int8", *hidden)],
        fusedActivationFunction=4,
        cellClip=clip,
        timeMajor=time_major,
    )
    f.graph.inputs, f.graph.outputs = [x], [y]
    return f.save(path)


def frames_for(model, count):
    (tensor,), rng = model.inputs, np.random.default_rng(1)
    codes = rng.integers(-128, 128, (count, *tensor.shape))
    return list((codes / 64 if tensor.dtype.kind == "f" else codes).astype(tensor.dtype))


def litert_outputs(path, frames):
    kernels = litert.OpResolverType.BUILTIN_REF
    interpreter = litert.Interpreter(str(path), experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    (given,), (made,) = interpreter.get_input_details(), interpreter.get_output_details()
    outputs = []
    for frame in frames:
        interpreter.set_tensor(given["index"], frame)
        interpreter.invoke()
        outputs.append(interpreter.get_tensor(made["index"]))
    return np.array(outputs)
