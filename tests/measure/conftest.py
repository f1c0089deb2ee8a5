import json

import pytest

from graph_examples.cli import main
from graph_examples.formats import write_model
from graph_examples.jobs import cells, sweeping
from tests.measure.cells import misbehave
from tests.measure.small import residual_network


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds small.tflite. Returns status, stdout, stderr."""
    monkeypatch.chdir(tmp_path)
    write_model(residual_network()[0], tmp_path / "small.tflite")

    def run(*words):
        status = main(words)
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def in_process(monkeypatch):
    """Cells run in this process, but for the targets that the returned dict makes misbehave."""
    faults, isolated = {}, sweeping.call_isolated

    def call(function, *arguments, timeout, on_progress=None):
        if function is cells.measure_cell and (how := faults.get(arguments[0].where.target)):
            return isolated(misbehave, how, timeout=0.3 if how == "hang" else timeout)
        return function(*arguments), []

    monkeypatch.setattr(sweeping, "call_isolated", call)
    monkeypatch.setattr(cells, "call_isolated", call)
    return faults


@pytest.fixture
def command_json(command):
    def run(*words):
        status, printed, _ = command(*words, "--json=-")
        return status, json.loads(printed)

    return run
