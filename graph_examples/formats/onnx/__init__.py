"""ONNX files, in and out."""

from graph_examples.formats.onnx.write import to_model, write_onnx

__all__ = ["to_model", "write_onnx"]
