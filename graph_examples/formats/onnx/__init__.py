"""ONNX files, in and out."""

from graph_examples.formats.onnx.read import read_onnx
from graph_examples.formats.onnx.write import write_onnx

__all__ = ["read_onnx", "write_onnx"]
