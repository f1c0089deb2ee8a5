"""The Vision Transformer (Dosovitskiy et al., 2021): ViT-B/16, or the size of the checkpoint.

It loads timm's checkpoints, DeiT's among them, and those of Hugging Face's transformers.
"""

from dataclasses import dataclass

from graph_examples.graph.layers import (
    ActivationLayer,
    AttentionLayer,
    ConcatLayer,
    ConstantLayer,
    ConvolutionLayer,
    FlattenLayer,
    FullyConnectedLayer,
    LayerNormLayer,
    PermuteLayer,
    ReshapeLayer,
    SliceLayer,
    Stream,
    SubStream,
    split,
)
from graph_examples.support.errors import InputError
from graph_examples.zoo import Network, Published
from graph_examples.zoo.blocks import add_shortcut
from graph_examples.zoo.variants import PLUS_MINUS_ONE, Shapes, centred, depth_of, width_of

HEADS = {192: 3, 384: 6, 768: 12, 1024: 16}  # By width. A checkpoint's shapes do not tell.


@dataclass(frozen=True, kw_only=True)
class Encoder:
    """The network, under one library's names. Those inside a block follow the block's own."""

    patches: str
    class_token: str
    positions: str
    blocks: str
    norms: tuple[str, str]
    query_key_value: tuple[str, ...]  # One layer for all three, or one for each.
    projection: str
    mlp: tuple[str, str]
    last_norm: str
    epsilon: float

    def build(self, graph: Stream, shapes: Shapes) -> None:
        width, _, patch, _ = shapes.get(f"{self.patches}.weight", (768, 3, 16, 16))
        if width not in HEADS:
            raise InputError(
                f"vit has a width of {', '.join(map(str, HEADS))}, not {width}. "
                "Export that model to ONNX, and run the file."
            )
        self.embed(graph, width, patch)
        for index in range(depth_of(shapes, self.blocks, 12)):
            name = f"{self.blocks}.{index}"
            self.attend(graph, name)
            self.expand(graph, name, width_of(shapes, f"{name}.{self.mlp[0]}", 4 * width))
        graph << SliceLayer(0, 1, name="class") << FlattenLayer()
        graph << LayerNormLayer(self.epsilon, name=self.last_norm)

    def embed(self, graph: Stream, width: int, patch: int) -> None:
        batch = graph.shape[0]
        graph << ConvolutionLayer(width, patch, stride=patch, name=self.patches)
        graph << ReshapeLayer((batch, width, -1)) << PermuteLayer((0, 2, 1))
        token = SubStream(graph) << ConstantLayer((1, 1, width), name=self.class_token)
        token << ConcatLayer(*[token] * batch, axis=0)
        graph << ConcatLayer(token, graph, name="tokens")
        positions = SubStream(graph) << ConstantLayer((1, *graph.shape[1:]), name=self.positions)
        add_shortcut(graph, positions, "embedding")

    def attend(self, graph: Stream, name: str) -> None:
        branch = SubStream(graph) << LayerNormLayer(self.epsilon, name=f"{name}.{self.norms[0]}")
        width, layers = graph.shape[-1], [f"{name}.{part}" for part in self.query_key_value]
        parts = [
            SubStream(branch) << FullyConnectedLayer(3 * width // len(layers), name=layer)
            for layer in layers
        ]
        query, key, value = parts if parts[1:] else split(parts[0], 3, axis=2, name=layers[0])
        branch << AttentionLayer(query, key, value, HEADS[width], name=f"{name}.attention")
        branch << FullyConnectedLayer(width, name=f"{name}.{self.projection}")
        add_shortcut(graph, branch, f"{name}.add1")

    def expand(self, graph: Stream, name: str, hidden: int) -> None:
        branch = SubStream(graph) << LayerNormLayer(self.epsilon, name=f"{name}.{self.norms[1]}")
        branch << FullyConnectedLayer(hidden, name=f"{name}.{self.mlp[0]}")
        branch << ActivationLayer("gelu", name=f"{name}.gelu")
        branch << FullyConnectedLayer(graph.shape[-1], name=f"{name}.{self.mlp[1]}")
        add_shortcut(graph, branch, f"{name}.add2")


TIMM = Encoder(
    patches="patch_embed.proj",
    class_token="cls_token",
    positions="pos_embed",
    blocks="blocks",
    norms=("norm1", "norm2"),
    query_key_value=("attn.qkv",),
    projection="attn.proj",
    mlp=("mlp.fc1", "mlp.fc2"),
    last_norm="norm",
    epsilon=1e-6,
)
TRANSFORMERS = Encoder(
    patches="vit.embeddings.patch_embeddings.projection",
    class_token="vit.embeddings.cls_token",
    positions="vit.embeddings.position_embeddings",
    blocks="vit.encoder.layer",
    norms=("layernorm_before", "layernorm_after"),
    query_key_value=tuple(f"attention.attention.{part}" for part in ("query", "key", "value")),
    projection="attention.output.dense",
    mlp=("intermediate.dense", "output.dense"),
    last_norm="vit.layernorm",
    epsilon=1e-12,
)

NETWORK = Network(
    name="vit",
    timm=Published(
        TIMM.build,
        "google/vit-base-patch16-224",
        architectures=r"(vit|deit)_(tiny|small|base|large)_patch(8|16|32)_(224|384)",
        classifier="head",
        preprocessing=centred(crop=0.9),
        global_pool="token",
        transformers=Published(
            TRANSFORMERS.build,
            "google/vit-base-patch16-224",
            architectures="vit",
            classifier="classifier",
            preprocessing=PLUS_MINUS_ONE,
            config=[
                {
                    "hidden_size": width,
                    "num_attention_heads": heads,
                    "hidden_act": "gelu",
                    "layer_norm_eps": TRANSFORMERS.epsilon,
                }
                for width, heads in HEADS.items()
            ],
        ),
    ),
)

if __name__ == "__main__":
    from graph_examples.cli import run_network

    run_network(NETWORK)
