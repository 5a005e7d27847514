"""Calls TensorFlow code on NumPy arrays, traced once for batches of any size."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rltf.backend import Plan, require_unforked, tf


def arrays_of(structure: Any) -> list[Any]:
    """The arrays in nested tuples and dicts, in which None stands for an absent one."""
    return [leaf for leaf in tf.nest.flatten(structure) if leaf is not None]


def with_arrays(structure: Any, arrays: Sequence[Any]) -> Any:
    """The same nesting around other arrays."""
    remaining = iter(arrays)
    leaves = [None if leaf is None else next(remaining) for leaf in tf.nest.flatten(structure)]
    return tf.nest.pack_sequence_as(structure, leaves)


def map_arrays(function: Callable[..., Any], *structures: Any) -> Any:
    return tf.nest.map_structure(lambda *parts: None if parts[0] is None else function(*parts), *structures)


class Traced:
    """Every call must have the same nesting, types and shapes, but for each array's first axis."""

    def __init__(self, function: Callable[..., Any], plan: Plan) -> None:
        self._function, self._plan = function, plan
        self._concrete: Any = None

    def __call__(self, *arguments: Any) -> Any:
        require_unforked()
        with self._plan.on_device():
            return self._call(arguments)

    def _call(self, arguments: tuple[Any, ...]) -> Any:
        tensors = [tf.constant(array) for array in arrays_of(arguments)]
        if self._concrete is None:
            nesting = map_arrays(lambda _: 0, arguments)
            flat = tf.function(lambda *arrays: self._function(*with_arrays(nesting, arrays)), autograph=False)
            self._concrete = flat.get_concrete_function(
                *(tf.TensorSpec((None, *x.shape[1:]), x.dtype) for x in tensors)
            )
        # Calling it flat skips the matching of its signature, which takes as long as a small network.
        results = self._concrete._call_flat(tensors, self._concrete.captured_inputs)
        return map_arrays(lambda tensor: tensor.numpy(), results)
