"""State in a bundle's C, and on a board."""

import numpy as np
import pytest

import graph_examples as ge
from graph_examples.graph import state
from tests.bundle.boards import start
from tests.bundle.conftest import result_of
from tests.runtime.stateful import delay_line, frames_for, int8_lstm, litert_outputs

COUNTING = r"""
#include <stdio.h>
#include "graph_bundle.h"
extern const ge_network line_network;
int main(void) {
    ge_model *model;
    if (ge_create(&line_network, "bundle", NULL, &model)) return 1;
    for (int run = 0; run < 8; run++) {
        float x[6] = {10 * (run % 4)}, y[6];
        if (run == 4) ge_reset(model);
        if (ge_run(model, (const void *[]){x}, (void *[]){y})) return 1;
        printf("%g ", y[0]);
    }
    ge_destroy(model);
}
"""


def test_a_program_runs_and_resets(cli, tmp_path):
    path = delay_line(tmp_path / "line.tflite")
    assert cli(f"bundle {path} --name=line -o bundle").status == 0
    frames = [np.float32([[10 * run, 0, 0, 0, 0, 0]]) for run in range(4)]
    expected = litert_outputs(path, frames)
    (tmp_path / "main.c").write_text(COUNTING)
    built = start("cc", "-Ibundle/include", "main.c", "bundle/lib/libline_network.a", "-pthread")
    assert built.returncode == 0, built.stderr
    assert [*map(float, start("./a.out").stdout.split())] == 2 * expected[:, 0, 0].tolist()
    np.save("x.npy", frames[0])
    assert result_of("bundle/run", "--input=x.npy", "--iterations=5", "--save-output=y.npy")[
        "checked"
    ]
    np.testing.assert_array_equal(np.load("y.npy"), expected[0])


def test_an_int8_lstm_passes_its_golden(cli, tmp_path):
    assert cli(f"bundle {int8_lstm(tmp_path / 'm.tflite')} -o bundle").status == 0
    assert result_of("bundle/run", "--iterations=5")["checked"]


def test_a_bundle_that_carries_the_wrong_state_fails(cli, tmp_path, monkeypatch):
    from graph_examples.bundle import building

    def crossed(graph, *others):
        *outputs, near, far = graph.outputs
        return native_model(graph.with_outputs([*outputs, far, near]), *others)

    native_model = building.NativeModel
    monkeypatch.setattr(building, "NativeModel", crossed)
    assert cli(f"bundle {delay_line(tmp_path / 'm.tflite')} -o bundle").status == 0
    done = start("bundle/run")
    assert done.returncode == 1 and f"after {state.CHECKED_RUNS} consecutive runs" in done.stdout


@pytest.mark.parametrize("make", [delay_line, int8_lstm])
def test_a_board_carries_state_through_its_timed_runs(make, board, tmp_path):
    model = ge.load(path := make(tmp_path / "m.tflite"))
    first, second = frames_for(model, 2)
    expected = litert_outputs(path, [first, second, second, second, first])
    with ge.prepare(model, remote=board.url) as session:
        for _ in range(2):
            outputs = session.run(first)
            outputs += [run.outputs[0] for run in session.timed_runs(second, count=3)]
            np.testing.assert_array_equal(outputs + session.run(first), expected)
            session.reset()
