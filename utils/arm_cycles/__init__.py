"""Estimates the cycles of one inference on a Cortex-A core, with no Arm hardware.

qemu counts how often each block of instructions runs (`tracing`), and `pricing` gives each its
cycles. `ours` and `peers` each give a run to count. Nothing here is a time.
"""
