"""ONNX files, in and out."""

from graph_examples.formats.onnx.read import read_onnx
from graph_examples.formats.onnx.write import to_model, write_onnx

__all__ = ["read_onnx", "to_model", "write_onnx"]
