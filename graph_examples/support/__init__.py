"""Errors, limits, atomic writes, the disk cache and the bundled samples."""
