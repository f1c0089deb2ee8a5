"""Whole-number division that rounds up."""


def ceil_div(size: int, unit: int) -> int:
    return -(-size // unit)


def round_up(size: int, unit: int) -> int:
    return ceil_div(size, unit) * unit
