import re
from pathlib import Path

import pytest

from graph_examples import zoo
from graph_examples.cli.dispatch import COMMANDS, build_parser, load_command
from graph_examples.cli.parser import offered_options


def parsed(line):
    request = build_parser().read(["run", *line.split()]).request
    return {name: getattr(record, name) for _, name, _, record in offered_options(request)}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("m --TARGET=Cl --data dir", {"target": "cl", "data": "dir"}),
        ("m --target=cl --target NEON", {"target": "neon"}),
        ("m --type qasymm8 --tuner-mode=RAPID", {"data_type": "QASYMM8", "tuner_mode": "rapid"}),
        ("--fast-math m", {"fast_math": True, "source": "m"}),
        (
            "m --fast-math=true --enable-cl-cache=False",
            {"fast_math": True, "cl_cache": False},
        ),
        (
            "m --fast-math --no-fast-math --no-fallback=true",
            {"fast_math": False, "fallback": False},
        ),
        ("m --enable-tuner false", {"tuner": False}),
        ("m --validation-range=7", {"validation_range": (7, 7)}),
        (
            "m --input-shape=a:0:1x3 --input-shape 2,4",
            {"input_shapes": {"a:0": (1, 3), None: (2, 4)}},
        ),
        ("m 2 d i l 1", {"target": "cl", "tuner": True, "labels": "l", "fast_math": True}),
        ("m --op-target=a=cl,b=CPU --op-target=a=ref", {"op_targets": {"a": "ref", "b": "cpu"}}),
        ("m 0 --threads=2 d", {"target": "neon", "data": "d", "threads": 2}),
        ("mobilenet 0 1 0 d i", {"model_id": 1, "layout": "NCHW", "data": "d", "image": ("i",)}),
        ("resnext50 1 d in.npy out.npy", {"image": ("in.npy",), "reference": "out.npy"}),
        ("edsr --expected-output-filename=e.npy", {"reference": "e.npy"}),
    ],
)
def test_spellings(line, expected):
    assert parsed(line).items() >= expected.items()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run lenet --targ=cl", "nearest is --target"),
        ("run lenet --target=GLES", "'GLES' is not one of"),
        ("run lenet 3", "GLES"),
        ("run lenet -x", "Unexpected argument"),
        ("run lenet --data", "expected one argument"),
        ("run lenet --fast-math=maybe", "true or false"),
        ("run lenet --threads=100000", "0 to 256"),
        ("run lenet --batches=0", "1 to 1,024"),
        ("run lenet --atol=nan", "finite"),
        ("run lenet --validation-range=5,2", "rising"),
        ("run lenet --op-target=conv", "conv=cl"),
        ("run lenet --crop=0.9", "--crop"),
        ("run lenet --topk=5", "lenet has no --topk"),
        ("run ssd_mobilenet --num_detections_opt=n.npy", "not supported"),
        ("run resnet5", "resnet5"),
        ("run gone.onnx", "gone.onnx"),
        ("export lenet -o lenet.txt", ".tflite"),
        ("golden lenet -o /dev/null/goldens", "no writable folder"),
        ("download resnet18 -o /dev/null", "no writable folder"),
        ("list extra", "Unexpected argument"),
        ("resnet50", "run MODEL"),
    ],
)
def test_a_mistake_stops_the_run(cli, line, cause):
    run = cli(line)
    assert (run.status, run.out) == (2, "") and cause in run.err


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_json(cli, command):
    assert command in cli("--help").out
    run = cli(f"{command} --help")
    assert run.status == 0 and "--json FILE" in run.out


@pytest.mark.parametrize("command", COMMANDS)
def test_no_two_options_of_a_command_share_a_name(command):
    defaults = load_command(command).defaults
    names = [name for _, name, _, _ in offered_options(defaults)]
    assert len(names) == len(set(names))


def test_the_command_line_names_no_network_and_only_its_parser_knows_argparse():
    network = re.compile(rf"\b({'|'.join(zoo.names())})\b")
    for path in Path(zoo.__file__).parents[1].glob("cli/*.py"):
        assert not network.search(path.read_text()), path.name
        assert ("argparse" in path.read_text()) == (path.name == "parser.py")


def test_version(cli):
    assert cli("--version").out == cli("run --version").out
    assert cli("--version").out.startswith("graph_examples ")
