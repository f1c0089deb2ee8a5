"""A model file that describes itself, in Ultralytics' way or in TFLite's own."""

import contextlib
import io
import json
import zipfile

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import graph_examples as ge
from graph_examples.formats.tflite.read import read_tflite
from graph_examples.formats.tflite.write import to_tflite
from graph_examples.graph import Graph, Quantization, ops
from graph_examples.model.imported import imported_model
from graph_examples.model.tflite_notes import detection_outputs
from graph_examples.support.notices import warnings_to

NAMES = {0: "cat", 1: "dog's", 2: "Äpfel"}
YOLO = {"author": "Ultralytics", "task": "detect", "stride": 32, "names": NAMES}
LETTERBOX = ge.Preprocessing(deviation=255, letterbox=True, interpolation="linear")
STRETCH = ge.Preprocessing(deviation=255, interpolation="linear")
RGB, GREY = (2, {0: 1}), (2, {0: 2})  # Unions of the schema: their kind, and their table.


def plain_file(*shapes, size=(64, 64), quantization=None):
    """A model of one picture, whose outputs have these shapes."""
    graph = Graph()
    dtype = np.uint8 if quantization else np.float32
    x = graph.add_input("x", (1, *size, 3), dtype, quantization, layout="NHWC")
    row = graph.add(ops.Reshape((x.size,)), x)
    for shape in shapes:
        part = graph.add(ops.Slice((0,), (int(np.prod(shape)),), (1,)), row)
        graph.outputs.append(graph.add(ops.Reshape(shape), part))
    return to_tflite(graph)


def with_files(content, files):
    file = io.BytesIO(content)
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return file.getvalue()


def packed(builder, value):
    """Write a table, given as a dict by its fields' places. A number in it is one byte."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        items = [packed(builder, item) for item in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()
    fields = dict(enumerate(value)) if isinstance(value, tuple) else value
    offsets = {at: packed(builder, one) for at, one in fields.items() if not isinstance(one, int)}
    builder.StartObject(8)
    for place, one in fields.items():
        if place in offsets:
            builder.PrependUOffsetTRelativeSlot(place, offsets[place], 0)
        else:
            builder.PrependUint8Slot(place, one, 0)
    return builder.EndObject()


def with_notes(content, inputs, outputs, damage=lambda data: data):
    builder = flatbuffers.Builder()
    builder.Finish(packed(builder, {3: [{2: inputs, 3: outputs}]}), b"M001")
    model = schema.ModelT.InitFromPackedBuf(content)
    model.metadata = [schema.MetadataT(name="TFLITE_METADATA", buffer=len(model.buffers))]
    model.buffers.append(schema.BufferT(data=np.frombuffer(damage(builder.Output()), np.uint8)))
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def picture(mean, deviation, colours=RGB):
    return {3: colours, 4: [(1, (np.float32(mean), np.float32(deviation)))]}


def labelled(kind=2):
    return {6: [{0: "about.txt", 2: 1}, {0: "labels.txt", 2: kind}, {0: "de.txt", 2: kind}]}


def described(content):
    return imported_model(read_tflite(content, "m.tflite"), "m.tflite")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.json", json.dumps(YOLO, indent=2)),
        ("temp_meta.txt", str(YOLO)),
        ("meta.txt", str({"stride": 32, "names": [*NAMES.values()]})),
    ],
)
def test_each_form_that_ultralytics_has_written(name, text):
    shape = (1, 252, 8) if name == "meta.txt" else (1, 7, 84)
    model = described(with_files(plain_file(shape), {name: text}))
    assert (model.task, model.head) == ("detect", "yolov5" if name == "meta.txt" else "yolov8")
    assert model.preprocessing == LETTERBOX and model.labels == tuple(NAMES.values())


@pytest.mark.parametrize(
    ("facts", "shapes", "wanted"),
    [
        ({"task": "segment"}, [(1, 39, 84), (1, 16, 16, 32)], LETTERBOX),
        ({"task": "pose", "kpt_shape": [2, 3]}, [(1, 13, 84)], LETTERBOX),
        ({"task": "obb"}, [(1, 8, 84)], LETTERBOX),
        ({"end2end": True}, [(1, 30, 6)], LETTERBOX),
        ({"args": {"nms": True}}, [(1, 30, 6)], LETTERBOX),
        ({"head": "RTDETRDecoder"}, [(1, 30, 7)], STRETCH),
        ({"description": "Ultralytics rtdetr-l model trained on a.yaml"}, [(1, 30, 7)], STRETCH),
        ({"description": "Ultralytics YOLO11n model trained on /rtdetr"}, [(1, 7, 84)], LETTERBOX),
        ({"task": "semantic"}, [(1, 8, 8, 3)], LETTERBOX),
        ({"task": "depth"}, [(1, 8, 8, 1)], STRETCH),
        ({"task": "classify"}, [(1, 3)], ge.Preprocessing(deviation=255, crop=1.0)),
    ],
)
def test_each_task_has_its_makers_preprocessing(facts, shapes, wanted):
    model = described(with_files(plain_file(*shapes), {"metadata.json": json.dumps(YOLO | facts)}))
    assert model.knows_pixels and model.preprocessing == wanted


def test_yolov5s_classifier_is_not_taken_for_its_detector():
    text = str({"stride": 32, "names": NAMES})
    model = described(with_files(plain_file((1, 3)), {"meta.txt": text}))
    assert (model.task, model.knows_pixels, model.labels[0]) == ("classify", False, "cat")


def test_a_classifier_has_its_normalisation_and_labels():
    content = with_notes(plain_file((1, 3)), [picture([1, 2, 3], [4])], [labelled()])
    files = {"labels.txt": "\ufeffcat\r\n\r\nÄpfel\r\n", "de.txt": "a\nb\nc", "about.txt": "x"}
    model = described(with_files(content, files))
    assert model.preprocessing == ge.Preprocessing(
        mean=(1, 2, 3), deviation=4, interpolation="linear"
    )
    assert model.labels == ("cat", "", "Äpfel")


@pytest.mark.parametrize(
    "note", [picture([1, 2], [4]), picture([1], [0]), picture([1], [4], GREY), {3: RGB}, {}]
)
def test_a_normalisation_that_does_not_fit_is_not_believed(note):
    assert not described(with_notes(plain_file((1, 3)), [note], [{}])).knows_pixels


@pytest.mark.parametrize(
    ("mean", "deviation", "codes"),
    [
        ([127.5], [127.5], [200] * 3),  # The same as raw pixels, but for rounding.
        ([0], [1], [200] * 3),  # It would saturate the input.
        ([110, 128, 140], [128], [218, 200, 188]),
    ],
)
def test_eight_bits_take_raw_pixels_unless_their_scale_bears_more_out(mean, deviation, codes):
    content = plain_file((1, 3), quantization=Quantization.per_tensor(1 / 128, 128))
    model = described(with_notes(content, [picture(mean, deviation)], [{}]))
    assert ge.preprocess(model, np.full((2, 2, 3), 200, np.uint8))[0, 0, 0].tolist() == codes


@pytest.mark.parametrize(
    ("planes", "text", "labels"), [(3, "a\nb\nc", "abc"), (1, "selfie", ("background", "selfie"))]
)
def test_a_segmenter(planes, text, labels):
    output = {3: GREY} | labelled()
    content = with_notes(plain_file((1, 8, 8, planes)), [picture([0], [255])], [output])
    model = described(with_files(content, {"labels.txt": text}))
    assert (model.task, model.labels) == ("segment", tuple(labels))


def test_a_detector_says_which_output_is_which():
    boxes = {0: "location", 3: (3, {0: np.uint32([1, 0, 3, 2])})}
    outputs = [{0: "category"} | labelled(3), boxes, {0: "number of detections"}, {0: "score"}]
    content = plain_file((1, 5), (1, 5, 4), (1,), (1, 5))
    content = with_notes(content, [picture([0], [255])], outputs)
    model = described(with_files(content, {"labels.txt": "???\ncat\n"}))
    assert (model.task, model.head, model.labels) == ("detect", "ssd", ("???", "cat"))
    assert detection_outputs(model.graph) == (1, 0, 3, 2)
    boxes[3] = (3, {})  # Left before top, which no head reads.
    assert described(with_notes(content, [picture([0], [255])], outputs)).task == "features"


def test_damaged_metadata_is_passed_over_with_a_warning():
    sound = plain_file((1, 3))
    cut = with_notes(sound, [picture([0], [255])], [{}], damage=lambda data: data[:20])
    for content in (cut, with_files(sound, {"metadata.json": '{"names": '})):
        warnings = []
        with warnings_to(warnings.append):
            assert not described(content).knows_pixels
        assert len(warnings) == 1 and "The metadata in m.tflite is damaged" in warnings[0]


@pytest.mark.slow
def test_no_changed_byte_of_metadata_gives_a_traceback():
    sound = plain_file((1, 3))
    content = with_notes(sound, [picture([1, 2, 3], [4])], [labelled()])
    content = with_files(content, {"labels.txt": "a\nb\nc", "metadata.json": "{}"})
    start, end = content.index(b"M001") - 4, content.index(b"PK\x03\x04")
    random, names = np.random.default_rng(0), set()
    for place in [*range(start, start + 380, 3), *range(end, len(content), 3)]:
        changed = bytearray(content)
        changed[place] = random.integers(256)
        with warnings_to(lambda _: None), contextlib.suppress(ge.InputError):
            names.add(described(bytes(changed)).labels)
    assert names >= {None, ("a", "b", "c")}
