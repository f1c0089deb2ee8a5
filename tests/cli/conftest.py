import json
from dataclasses import dataclass

import pytest

from graph_examples import export, load
from graph_examples.cli import main
from tests.cli.tiny import tiny_stream


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more):
        capsys.readouterr()
        status = main([*line.split(), *map(str, more)])
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    for suffix in ("onnx", "tflite"):
        export(load(tiny_stream(), deviation=1), folder / f"tiny.{suffix}")
    return folder


@pytest.fixture
def tiny(cli, tiny_folder, tmp_path):
    """Runs the tiny classifier on `ref`. Its files are in the working folder."""
    for path in tiny_folder.iterdir():
        (tmp_path / path.name).symlink_to(path)
    return lambda flags="", *more: cli(f"run tiny.tflite --target=ref {flags}", *more)
