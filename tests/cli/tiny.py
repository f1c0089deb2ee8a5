"""A classifier whose answer is known: the softmax of each channel's mean, over 64."""

import numpy as np

from graph_examples import layers


def tiny_stream(source=None, sink=None):
    weights = np.eye(3, dtype=np.float32).reshape(3, 3, 1, 1) / 64
    return (
        layers.Stream("tiny")
        << layers.InputLayer((1, 3, 4, 6), source)
        << layers.ConvolutionLayer(3, 1, weights=weights, bias=np.zeros(3, np.float32), name="mix")
        << layers.PoolingLayer("avg", name="pool")
        << layers.FlattenLayer()
        << layers.SoftmaxLayer(name="prob")
        << layers.OutputLayer(sink)
    )


def tiny_scores(colour):
    powers = np.exp(np.array([colour]) / 64)
    return (powers / powers.sum()).astype(np.float32)
