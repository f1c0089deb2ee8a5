"""Errors, options, limits, rounding, atomic writes, the disk cache and the bundled samples."""
