"""Benchmark results made up for the tests, and functions that a child process can import."""

import os
import signal
import time

from graph_examples.backends.base import Device
from graph_examples.measure import machine
from graph_examples.measure.cell import Cell, Measurement, Workload
from graph_examples.measure.isolation import report_progress
from graph_examples.measure.phases import summarize
from graph_examples.measure.sweep import Sweep
from graph_examples.runtime import LayerTime
from graph_examples.support.errors import InputError
from graph_examples.support.notices import warn


def cell(samples=(10.0,), name="net", variant="acl", batch=1, text="conv", **fields):
    """With no samples, a cell that crashed. `text` stands for every name from outside."""
    workload = Workload(name, variant, {"source": "synthetic"}, [[batch, 3, 8, 8]], 10**9)
    fields = {"workload": workload, "target": "neon", "type": "F32", "threads": 2} | fields
    if not samples:
        return Cell(**fields, status="crashed", reason=text)
    measured = Measurement(
        checked_against="ref",
        relative_l2=0.0,
        fallback_nodes=[],
        timing_ms={"load": 1.0, "prepare": 2.0, "first_run": 3.0, **summarize(samples)},
        samples_ms=list(samples),
        memory_mb={},
        peak_rss_mb=50.0,
        machine=machine.record(Device(text, "cpu", 2, text)),
        layers=[LayerTime(text, "conv", "neon", text, samples[0], 10**9, 10**7)],
    )
    return Cell(**fields, warnings=[text], measured=measured)


def sweep(*cells):
    return Sweep("today", machine.record(), list(cells), {2: {"gflops": 150, "gbytes_per_s": 20}})


def misbehave(how):
    warn("Something is odd.")
    if how == "crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    if how == "hang":
        time.sleep(60)
    if how == "dawdle":
        report_progress("halfway")
        time.sleep(60)
    if how == "refuse":
        raise InputError("No such thing.")
    return 1 / 0 if how == "raise" else how
