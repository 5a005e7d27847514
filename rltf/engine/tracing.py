"""Calls TensorFlow code on NumPy arrays, traced once for batches of any size."""

from collections.abc import Callable, Sequence
from typing import Any

from rltf.backend import Plan, require_unforked, tf


def arrays_of(structure: Any) -> list[Any]:
    """Flatten nested tuples and dicts to a list of their arrays, leaving out any None."""
    return [leaf for leaf in tf.nest.flatten(structure) if leaf is not None]


def with_arrays(structure: Any, arrays: Sequence[Any]) -> Any:
    """Put `arrays` into the nesting of `structure`. This is the inverse of `arrays_of`."""
    remaining = iter(arrays)
    leaves = [None if leaf is None else next(remaining) for leaf in tf.nest.flatten(structure)]
    return tf.nest.pack_sequence_as(structure, leaves)


def map_arrays(function: Callable[..., Any], *structures: Any) -> Any:
    return tf.nest.map_structure(lambda *parts: None if parts[0] is None else function(*parts), *structures)


class Traced:
    """A `tf.function` on NumPy arrays. Only the length of their first axes may change between calls."""

    def __init__(self, function: Callable[..., Any], plan: Plan) -> None:
        self._function, self._plan = function, plan
        self._concrete: Any = None

    def __call__(self, *arguments: Any) -> Any:
        require_unforked()
        with self._plan.on_device():
            tensors = [tf.constant(array) for array in arrays_of(arguments)]
            if self._concrete is None:
                nesting = map_arrays(lambda _: 0, arguments)
                flat = tf.function(lambda *arrays: self._function(*with_arrays(nesting, arrays)), autograph=False)
                specs = [tf.TensorSpec((None, *tensor.shape[1:]), tensor.dtype) for tensor in tensors]
                self._concrete = flat.get_concrete_function(*specs)
            # `_call_flat` skips the matching of the signature, which takes as long as running a small network.
            results = self._concrete._call_flat(tensors, self._concrete.captured_inputs)
            return map_arrays(lambda tensor: tensor.numpy(), results)
