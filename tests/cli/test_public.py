"""Whatever is listed here has shipped. Names may be added, but never removed or changed."""

import inspect

import pytest

import accessors
import graph_examples
from graph_examples.cli.dispatch import COMMANDS, build_parser

NAMES = {
    graph_examples: """GraphExamplesError InputError Model Preprocessing Session Stream SubStream
        TargetError dequantize export layers load paddle_dequantize paddle_quantize prepare
        preprocess quantize_values run""",
    accessors: """Accessor AccessorError CaffePreprocessor Comparison DetectionOutputAccessor
        DummyAccessor ImageAccessor ImageFormat MeanDeviationPreprocessor NumPyAccessor
        NumPyBinLoader PPMWriter PrintAccessor RandomAccessor SaveNumPyAccessor TFPreprocessor
        TopNPredictionsAccessor ValidationInputAccessor ValidationOutputAccessor compare decode_yolo
        draw_detections read_array read_arrays read_labels read_validation_list""",
}
PARAMETERS = {
    "load": """source weights data batches data_type calibration input_shapes preprocessing model_id
        image_width image_height topk""",
    "prepare": """model target threads fallback op_targets fast_math isa device cl_tiles cl_cache
        tuner tuner_mode tuner_file""",
    "preprocess": "model pictures",
    "run": "model target inputs outputs options",
    "export": "model path",
}
MODEL = """weights data type calibration batches model-id image-width image-height topk input-shape
    mean deviation channel-order crop interpolation"""
INPUT = "image layout input load"
TARGET = """target threads fallback op-target fast-math isa device cl-tiles enable-cl-cache
    enable-tuner tuner-mode tuner-file mlgo-file"""
FLAGS = {
    "run": f"""{MODEL} {INPUT} {TARGET} labels reference atol rtol save-output save-image dump
        iterations warmup csv profile trace compare-with dump-layers validation-file validation-path
        validation-range expected-output-filename detection_boxes_opt detection_classes_opt
        detection_scores_opt num_detections_opt""",
    "doctor": "clear-caches",
    "benchmark": f"""{MODEL} {INPUT} {TARGET} targets types warmup iterations timeout rest csv html
        baseline""",
    "golden": f"{MODEL} {INPUT} {TARGET} output",
    "list": "",
    "export": f"{MODEL} output",
    "quantize": f"{MODEL} output",
    "download": "output weights",
}


@pytest.mark.parametrize("package", NAMES)
def test_public_names(package):
    assert package.__all__ == NAMES[package].split()
    assert all(getattr(package, name) for name in package.__all__)


@pytest.mark.parametrize("name", PARAMETERS)
def test_parameters(name):
    signature = inspect.signature(getattr(graph_examples, name))
    assert list(signature.parameters) == PARAMETERS[name].split()


@pytest.mark.parametrize("command", COMMANDS)
def test_flags(command):
    options = build_parser(command)._option_string_actions
    flags = {flag[2:] for flag in options if len(flag) > 2 and not flag.startswith("--no-")}
    assert flags == {"help", "version", "json", *FLAGS[command].split()}
