"""Everything needed to write a network: the streams, and layers under Compute Library's names."""

from graph_examples.graph.layers.detection import DetectionOutputLayer, PriorBoxLayer, YOLOLayer
from graph_examples.graph.layers.functions import (
    ActivationLayer,
    DequantizationLayer,
    EltwiseLayer,
    NormalizationLayer,
    PoolingLayer,
    QuantizationLayer,
    ResizeLayer,
    SoftmaxLayer,
)
from graph_examples.graph.layers.input_output import ConstantLayer, InputLayer, OutputLayer
from graph_examples.graph.layers.movement import (
    ChannelShuffleLayer,
    ConcatLayer,
    FlattenLayer,
    PadLayer,
    PermuteLayer,
    ReshapeLayer,
    SliceLayer,
    UpsampleLayer,
    split,
)
from graph_examples.graph.layers.transformer import AttentionLayer, LayerNormLayer, MatMulLayer
from graph_examples.graph.layers.weighted import (
    BatchNormalizationLayer,
    ConvolutionLayer,
    DeconvolutionLayer,
    DepthwiseConvolutionLayer,
    FullyConnectedLayer,
    ScaleLayer,
)
from graph_examples.graph.stream import Layer, Stream, SubStream
from graph_examples.graph.tensor import Quantization

__all__ = [
    "ActivationLayer",
    "AttentionLayer",
    "BatchNormalizationLayer",
    "ChannelShuffleLayer",
    "ConcatLayer",
    "ConstantLayer",
    "ConvolutionLayer",
    "DeconvolutionLayer",
    "DepthwiseConvolutionLayer",
    "DequantizationLayer",
    "DetectionOutputLayer",
    "EltwiseLayer",
    "FlattenLayer",
    "FullyConnectedLayer",
    "InputLayer",
    "Layer",
    "LayerNormLayer",
    "MatMulLayer",
    "NormalizationLayer",
    "OutputLayer",
    "PadLayer",
    "PermuteLayer",
    "PoolingLayer",
    "PriorBoxLayer",
    "Quantization",
    "QuantizationLayer",
    "ReshapeLayer",
    "ResizeLayer",
    "ScaleLayer",
    "SliceLayer",
    "SoftmaxLayer",
    "Stream",
    "SubStream",
    "UpsampleLayer",
    "YOLOLayer",
    "split",
]
