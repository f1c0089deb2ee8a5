"""The simulator of a Raspberry Pi 5's caches, and the time that is modelled from it."""

import pytest

from tests.backends import cases
from tests.utils.test_arm_cycles import needs_programs
from utils.arm_caches import __main__ as command
from utils.arm_caches.traffic import our_traffic


@pytest.mark.parametrize(
    ("megabytes", "status", "line"), [(100, 0, "20.00 | 0.60"), (40, 1, "14.00 | 0.86")]
)
def test_the_time_is_judged_against_the_best_peer(monkeypatch, capsys, megabytes, status, line):
    peers = {"litert": command.Cost(96e6, megabytes * 10**6), "ncnn": command.Cost(96e6, 10**8)}
    monkeypatch.setattr(command, "require_programs", lambda: None)
    monkeypatch.setattr(command, "our_cost", lambda *_, **__: command.Cost(96e6, 2 * 10**7))
    monkeypatch.setattr(command, "peer_cost", lambda peer, *_: peers[peer])

    assert command.main([]) == status
    printed = capsys.readouterr().out
    assert "| resnet50 | F32 | neon | 96.00 | 20.0 | 12.00 |" in printed
    assert f"| resnet50 | int8 | litert | 96.00 | {megabytes:.1f} | {line} |" in printed


@needs_programs
@pytest.mark.parametrize(("filters", "least", "most"), [(128, 0, 0.1), (4096, 0.9, 1.05)])
def test_weights_come_from_dram_only_if_the_caches_cannot_hold_them(filters, least, most):
    graph, _ = cases.build(lambda b: b.conv(b.input(1, 1, 1, 1024), filters), "float32")
    assert least <= our_traffic(graph).dram_bytes / (4 * 1024 * filters) <= most
