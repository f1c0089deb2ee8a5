"""Whatever is listed here has shipped. Names may be added, but never removed or changed."""

import inspect
import re
from pathlib import Path

import pytest

import accessors
import graph_examples
from graph_examples.cli.dispatch import COMMANDS, build_parser

# Each public name, and its parameters in order.
API = {
    graph_examples: """
        Example(build shape preprocessing folder files task labels ...) FileNames(suffixes renames)
        FaultError FloatComparison Result Sweep benchmark(models options)
        compare_with_float(model inputs session rank) evaluate(request target observer options)
        write_bundle(source folder options) write_golden(source folder options)
        Frame(data width height format stride region colours name)
        GraphExamplesError InputError LayerComparison Model Network(name acl ...)
        Preprocessing(bgr mean deviation crop interpolation letterbox squash top_left
            preprocessor ...)
        TensorInfo(name shape dtype scale zero_point role) Session Stream(name ...)
        SubStream(parent) TargetError Timing compare_layers(session other inputs atol rtol)
        dequantize(codes scale zero_point) dump_layers(session folder inputs force)
        export(model path force)
        layers
        load(source weights data batches data_type calibration input_shapes fixed_inputs signature
             preprocessing
            model_id
            image_width image_height topk keep_float min_agreement io_type weights_layout logits
            labels task head
            mean deviation channel_order crop interpolation letterbox)
        paddle_dequantize(codes scale shift) paddle_quantize(values scale shift dtype)
        prepare(model target threads cores fast_math convolution_method isa device cl_tiles
        cl_cache tuner
            tuner_mode tuner_file remote fallback op_targets)
        preprocess(model pictures) quantize_values(values scale zero_point dtype)
        run(model target inputs outputs options) run_network(network)
        time_runs(session inputs warmup iterations duration rate)""",
    graph_examples.layers: """
        ActivationLayer(function a b name quantization)
        BatchNormalizationLayer(epsilon name mean variance gamma beta)
        ChannelShuffleLayer(groups name) ConcatLayer(branches axis name)
        ConstantLayer(shape values name dtype quantization) ConvolutionLayer(filters kernel name
        weights bias weights_quantization quantization stride pad dilation groups)
        DeconvolutionLayer(filters kernel name weights bias weights_quantization quantization
        stride pad) DepthwiseConvolutionLayer(kernel name weights bias weights_quantization
        quantization stride pad dilation multiplier) DequantizationLayer(name)
        DetectionOutputLayer(scores priors classes name keep_top_k top_k nms confidence)
        EltwiseLayer(first second function name quantization) FlattenLayer(name)
        FullyConnectedLayer(outputs name weights bias weights_quantization quantization)
        InputLayer(shape accessor name dtype quantization) Layer
        NormalizationLayer(size alpha beta kappa name) OutputLayer(accessor name)
        PadLayer(widths value name) PermuteLayer(order name)
        PoolingLayer(function kernel name stride pad ceil exclude_padding)
        PriorBoxLayer(image min_size max_size name aspect_ratios variances offset) Quantization
        QuantizationLayer(quantization dtype name) ReshapeLayer(shape name)
        ScaleLayer(scale shift name) SliceLayer(start stop axis name) SoftmaxLayer(beta name)
        Stream SubStream UpsampleLayer(factor name) YOLOLayer(classes name)
        AttentionLayer(query key value heads name mask scale)
        LayerNormLayer(epsilon name gamma beta)
        MatMulLayer(first second name transposed quantization)
        ResizeLayer(size method coordinates name) split(stream parts axis name)""",
    accessors: """
        Accessor AccessorError CaffePreprocessor(mean bgr scale) Comparison
        DetectionOutputAccessor(sizes labels) DummyAccessor(maximum value)
        ImageAccessor(source image_format)
        ImageFormat(bgr mean deviation crop interpolation letterbox squash top_left
            preprocessor ...)
        MeanDeviationPreprocessor(mean deviation) NumPyAccessor(path atol rtol)
        NumPyBinLoader(path layout) PPMWriter(name black white bgr) PrintAccessor()
        RandomAccessor(low high seed maximum) SaveNumPyAccessor(path) TFPreprocessor(low high)
        TopNPredictionsAccessor(labels top_n) ValidationInputAccessor(images image_format)
        ValidationOutputAccessor(source) compare(actual expected atol rtol zero_point)
        decode_yolo(heads size confidence overlap keep) draw_detections(picture detections)
        read_array(path) read_arrays(path) read_labels(path classes background)
        read_validation_list(path prefix first last find_class)""",
}
ATTRIBUTES = {
    graph_examples.Model: "name variant weights data_type preprocessing labels inputs outputs",
    graph_examples.Session: "run profile trace close",
    graph_examples.Timing: """first_run_ms samples_ms min_ms median_ms p90_ms p99_ms outputs
        warnings soak""",
    graph_examples.LayerComparison: "layers first_bad passed not_compared format",
    accessors.Comparison: """matches count max_abs_error where relative_l2 top_class_agrees percent
        passed""",
}
MODEL = """weights data type calibration batches model-id image-width image-height topk input-shape
    fix-input
    mean deviation channel-order crop interpolation keep-float min-agreement io-type
    weights-layout
    task letterbox labels head logits signature"""
INPUT = "image layout input load"
INPUT += " frame frame-format frame-size frame-stride frame-region frame-colours"
TARGET = """target threads cores fallback op-target fast-math isa device cl-tiles enable-cl-cache
    enable-tuner tuner-mode tuner-file mlgo-file convolution-method remote"""
FLAGS = {
    "run": f"""{MODEL} {INPUT} {TARGET} check min-score min-accuracy
        labels reference atol rtol save-output save-image dump
        iterations warmup csv profile trace compare-with dump-layers validation-file validation-path
        validation-range expected-output-filename detection_boxes_opt detection_classes_opt
        detection_scores_opt num_detections_opt duration rate""",
    "doctor": "clear-caches remote",
    "inspect": f"{MODEL} {INPUT} target",
    "bundle": f"""{MODEL} {INPUT} output machine gpu target name threads fast-math isa device
        min-score cl-tiles tuner-file convolution-method""",
    "benchmark": f"""{MODEL} {INPUT} {TARGET} targets types warmup iterations timeout rest csv html
        baseline all suite board junit duration rate max-ms max-p99-ms min-fps min-accuracy
        validation-file validation-path validation-range""",
    "report": "html junit",
    "golden": f"{MODEL} {INPUT} {TARGET} output",
    "list": "",
    "export": f"{MODEL} {INPUT} output",
    "quantize": f"{MODEL} {INPUT} output",
    "kernels": f"""{MODEL} {INPUT} output machine gpu target threads device cl-tiles fast-math
        isa tuner-file        convolution-method""",
    "download": "output weights",
}


@pytest.mark.parametrize("package", API, ids=lambda package: package.__name__)
def test_names_and_parameters(package):
    pinned = dict(re.findall(r"(\w+)(\([^)]*\))?", API[package]))
    assert sorted(package.__all__) == sorted(pinned)
    for name, listed in pinned.items():
        member, expected = getattr(package, name), re.findall(r"\w+", listed)
        if listed:
            found = list(inspect.signature(member).parameters)
            assert (found[: len(expected)] if "..." in listed else found) == expected, name


@pytest.mark.parametrize("kind", ATTRIBUTES)
def test_attributes(kind):
    assert {*dir(kind), *inspect.get_annotations(kind)} >= set(ATTRIBUTES[kind].split())


def test_the_manual_imports_only_public_names():
    pages = Path(__file__).parents[2].glob("docs/**/*.md")
    text = "".join(page.read_text() for page in pages)
    used = {
        *re.findall(r"\bge\.(\w+)", text),
        *re.findall(r"from graph_examples import (\w+)", text),
    }
    assert used and used <= set(graph_examples.__all__)
    assert not re.search(r"(?:from|import) (?:graph_examples|accessors)\.", text)


@pytest.mark.parametrize("command", COMMANDS)
def test_flags(command):
    options = build_parser().commands[command].flags()
    flags = {flag[2:] for flag in options if len(flag) > 2 and not flag.startswith("--no-")}
    assert flags == {"help", "version", "json", "force", *FLAGS[command].split()}
