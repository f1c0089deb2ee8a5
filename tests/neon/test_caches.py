"""Plans follow the processor's caches, and keep what they can in them."""

import pytest

from graph_examples.backends.neon.machine import AVX2, NEON, machine_of
from graph_examples.support import cpu


@pytest.mark.parametrize(
    ("model", "l2", "sharers", "kilobytes"),
    [
        ("cortex-a76", "512K", "1", 512),
        ("cortex-a76", "256K", "10", 256),
        ("cortex-a72", "1024K", "f", 256),
        ("cortex-a72", "1024K", "00000000,00000030", 512),
        ("cortex-a76", None, "f", 512),
        ("cortex-a53", "512K", None, 128),
        ("Xeon", "2048K", "11", 2048),
    ],
)
def test_a_core_is_planned_for_its_share_of_l2(tmp_path, model, l2, sharers, kilobytes):
    levels = [(1, "Data", "48K", "1"), (1, "Instruction", "16K", "1"), (2, "Unified", l2, sharers)]
    for index, facts in enumerate(levels):
        folder = tmp_path / f"sys/devices/system/cpu/cpu4/cache/index{index}"
        folder.mkdir(parents=True)
        for name, value in zip(("level", "type", "size", "shared_cpu_map"), facts, strict=True):
            if value:
                (folder / name).write_text(f"{value}\n")
    features = (AVX2 if model == "Xeon" else NEON).features
    machine = machine_of(cpu.Core(4, model, None), features, cpu.caches(4, tmp_path), None)
    assert (machine.l1_bytes, machine.l2_bytes) == (48 * 1024, kilobytes * 1024)
