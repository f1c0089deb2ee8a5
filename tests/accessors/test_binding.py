"""Which array of a file goes to which of a model's tensors."""

import numpy as np
import pytest

from accessors import AccessorError
from accessors.arrays import bind_arrays

NAMES = ["ids", "encoder/mask:0"]


def bound(tmp_path, *unnamed, **named):
    np.savez(tmp_path / "in.npz", *unnamed, **named)
    return [int(array) for array in bind_arrays(tmp_path / "in.npz", NAMES)]


def test_the_models_own_names_bind_whatever_the_order(tmp_path):
    assert bound(tmp_path, **{"encoder/mask:0": 2, "fixed": 3, "ids": 1}) == [1, 2]


def test_other_keys_bind_in_order(tmp_path):
    assert bound(tmp_path, 1, 2) == [1, 2]
    assert bound(tmp_path, z=1, a=2) == [1, 2]


def test_naming_only_some_is_refused(tmp_path):
    with pytest.raises(AccessorError, match="has the keys mask, ids, and lacks encoder/mask:0"):
        bound(tmp_path, mask=2, ids=1)
