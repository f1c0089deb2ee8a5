"""The one judge of outputs and layers. Names load on first use, as most warm runs check nothing."""

from importlib import import_module
from typing import TYPE_CHECKING

from graph_examples.model.default_inputs import default_inputs as default_inputs

if TYPE_CHECKING:
    from graph_examples.check.expectation import Expectation as Expectation
    from graph_examples.check.expectation import expect as expect
    from graph_examples.check.layers import compare_layers as compare_layers
    from graph_examples.check.layers import dump_layers as dump_layers
    from graph_examples.check.non_finite import find_non_finite as find_non_finite
    from graph_examples.check.reference import Reference as Reference
    from graph_examples.check.reference import read_reference as read_reference
    from graph_examples.check.rounding import Arithmetic as Arithmetic
    from graph_examples.check.unaided import follow_state as follow_state
    from graph_examples.check.unaided import sound_inputs as sound_inputs
    from graph_examples.check.unaided import strengthen as strengthen
    from graph_examples.check.verdict import Verdict as Verdict

_HOMES = {
    "expectation": ("Expectation", "expect"),
    "layers": ("compare_layers", "dump_layers"),
    "non_finite": ("find_non_finite",),
    "reference": ("Reference", "read_reference"),
    "rounding": ("Arithmetic",),
    "unaided": ("follow_state", "sound_inputs", "strengthen"),
    "verdict": ("Verdict",),
}


def __getattr__(name: str) -> object:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
