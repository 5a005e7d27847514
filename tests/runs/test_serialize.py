import random
from collections import deque

import numpy as np
import pytest

from rltf import UsageError
from rltf.runs.serialize import pack, unpack


def test_state_comes_back_with_its_types():
    state = {
        "a/b": np.arange(3, dtype=np.int8),
        "a": {"b": np.float32(0.1), "$tuple": 1},
        "keys": {1: "one", (2, 3): None},
        "tuple": (1, [2.5, True]),
        "set": {4},
        "recent": deque([1], maxlen=5),
        "bytes": b"\x00\xff",
        "large": 2**100,
        "infinite": -float("inf"),
        "random": random.Random(0).getstate(),
        "": {},
    }
    assert repr(unpack(*pack(state))) == repr(state)


@pytest.mark.parametrize("value", [object(), np.array([object()])])
def test_what_would_need_pickling_is_refused_by_its_path(value):
    with pytest.raises(UsageError, match="env/handle"):
        pack({"env": {"handle": value}})
