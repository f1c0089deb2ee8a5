"""Mozilla's DeepSpeech 0.4.1: character scores for 16 steps of 19 frames of 26 features."""

from string import ascii_lowercase

import numpy as np

from graph_examples.graph import Constant
from graph_examples.graph.layers import (
    ActivationLayer,
    ConcatLayer,
    ConstantLayer,
    EltwiseLayer,
    FullyConnectedLayer,
    Layer,
    ReshapeLayer,
    SoftmaxLayer,
    Stream,
    SubStream,
    split,
)
from graph_examples.graph.parameters import Parameter, Role
from graph_examples.support.notices import warn
from graph_examples.support.options import option_name
from graph_examples.zoo import Example, Network, Request

STEPS, HIDDEN = 16, 2048
CHARACTERS = ("space", *ascii_lowercase, "'", "blank")
BIAS_FILES = {
    "h1": "MatMul",
    "h2": "MatMul_1",
    "h3": "MatMul_2",
    "h5": "MatMul_3",
    "h6": "MatMul_4",
    "lstm": "rnn_lstm_cell_MatMul",
}


def file_name(layer: str, role: Role) -> str:
    if role == "bias":
        return f"{BIAS_FILES[layer]}_bias"
    return (
        layer if role == "values" else f"{layer}_transpose".replace("lstm", "rnn_lstm_cell_kernel")
    )


def clipped_dense(name: str, hidden: int) -> list[Layer]:
    return [
        FullyConnectedLayer(hidden, name=name),
        ActivationLayer("clamp", 20, name=f"{name}/Relu"),
    ]


def lstm(graph: Stream, hidden: int) -> None:
    """The kernel multiplies [x, h]. Its half for x serves all steps at once, so it is read once."""
    wanted = Parameter(
        "lstm", "weights", (4 * hidden, 2 * hidden), np.dtype(np.float32), graph.tail, 2 * hidden
    )
    kernel, half = graph.parameter(wanted), (4 * hidden, hidden)
    for_input = Constant.derive("left half", lambda w: w[:, :hidden], kernel, shape=half)
    recurrent = Constant.derive("right half", lambda w: w[:, hidden:], kernel, shape=half)
    graph << FullyConnectedLayer(4 * hidden, weights=for_input, name="lstm")

    def join(first: Stream, second: Stream, name: str, product: bool = False) -> Stream:
        return SubStream(graph) << EltwiseLayer(
            first, second, "mul" if product else "add", name=name
        )

    def apply(function: str, x: Stream, name: str) -> Stream:
        return SubStream(x) << ActivationLayer(function, name=name)

    forget_bias = SubStream(graph) << ConstantLayer((1, hidden), name="ones")
    output: Stream = SubStream(graph) << ConstantLayer((1, hidden), name="zeros")
    cell, outputs = output, []
    for step, x in enumerate(split(graph, graph.shape[0], axis=0, name="lstm/unstack")):
        name = f"lstm_{step}"
        h = SubStream(output) << FullyConnectedLayer(
            4 * hidden, weights=recurrent, bias=False, name=f"{name}/recurrent"
        )
        i, g, f, o = split(join(x, h, f"{name}/gates"), 4, name=f"{name}/split")
        forget = apply("logistic", join(f, forget_bias, f"{name}/forget_bias"), f"{name}/forget")
        admit, new = apply("logistic", i, f"{name}/input"), apply("tanh", g, f"{name}/new")
        kept, added = (
            join(forget, cell, f"{name}/kept", product=True),
            join(admit, new, f"{name}/added", product=True),
        )
        cell = join(kept, added, f"{name}/cell")
        show, state = apply("logistic", o, f"{name}/show"), apply("tanh", cell, f"{name}/state")
        output = join(show, state, f"{name}/output", product=True)
        outputs.append(output)
    graph << ConcatLayer(*outputs, axis=0, name="lstm/stack")


def build(graph: Stream, hidden: int = HIDDEN) -> None:
    graph << ReshapeLayer((graph.shape[0], -1), name="Reshape_input")
    (
        graph
        << clipped_dense("h1", hidden)
        << clipped_dense("h2", hidden)
        << clipped_dense("h3", hidden)
    )
    lstm(graph, hidden)
    graph << clipped_dense("h5", hidden) << FullyConnectedLayer(len(CHARACTERS), name="h6")
    graph << SoftmaxLayer(name="logits")


def example(request: Request) -> Example:
    if request.batches not in (None, 1):
        warn(
            f"deepspeech_v0_4_1 ignores {option_name('batches')}: "
            f"its {STEPS} rows are the steps of one sound."
        )
    return Example(
        build,
        (19, 26),
        None,
        "cnn_data/deepspeech_model",
        file_name,
        labels=CHARACTERS,
        steps=STEPS,
        input_file="input_values_x16.npy",
    )


NETWORK = Network(name="deepspeech_v0_4_1", acl=example)

if __name__ == "__main__":
    from graph_examples.cli import run_network

    run_network(NETWORK)
