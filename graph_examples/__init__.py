"""Run, validate and time neural networks on Cortex-A and Mali boards."""
