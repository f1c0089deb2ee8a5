"""Estimates the cycles of one inference on a Cortex-A core, with no Arm hardware.

qemu counts how often each block of instructions runs (`tracing`), and llvm-mca prices the blocks
(`pricing`). `ours` and `peers` each give a run to count. Nothing here is a time.
"""
