"""Shares compiled updates between agents whose traced graphs are the same.

TensorFlow never frees what XLA has compiled, about 10 MB for each function. Without sharing, a process that makes
many agents would grow without bound.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import Any

from rltf.backend import tf

_compiled: dict[bytes, Any] = {}


def shared(function: Any) -> Callable[..., list[tf.Tensor]]:
    """Return a function that runs the first compiled copy of this graph on `function`'s variables and constants."""
    library = {part.signature.name: part for part in function.graph.as_graph_def().library.function}
    captures = function.captured_inputs
    first = _compiled.setdefault(_digest(function.function_def, library), function)
    return lambda *tensors: first._call_flat(list(tensors), captures)


def _digest(definition: Any, library: dict[str, Any]) -> bytes:
    """Hash all that a function computes. Node names are left out, since they contain counters."""
    signature, nodes = definition.signature, definition.node_def
    numbers = {part.name: number for number, part in enumerate([*signature.input_arg, *nodes])}

    def reference(text: str) -> tuple[bool, int, str]:
        name, _, output = text.removeprefix("^").partition(":")
        return text.startswith("^"), numbers[name], output

    def attributes(table: Any) -> list[tuple[str, Any]]:
        return [
            (key, _digest(library[value.func.name], library) if value.HasField("func") else value.SerializeToString())
            for key, value in sorted(table.items())
            if key != "_user_specified_name"
        ]

    arguments = [
        (
            argument.type,
            [data.SerializeToString() for data in argument.handle_data],
            attributes(definition.arg_attr[index].attr),
        )
        for index, argument in enumerate(signature.input_arg)
    ]
    steps = [
        (node.op, node.device, sorted(map(reference, node.input), key=_controls_last), attributes(node.attr))
        for node in nodes
    ]
    results = [reference(definition.ret[output.name]) for output in signature.output_arg]
    effects = sorted(map(reference, definition.control_ret.values()))
    return hashlib.sha256(repr((arguments, steps, results, effects, attributes(definition.attr))).encode()).digest()


def _controls_last(reference: tuple[bool, int, str]) -> tuple[bool, int]:
    """Keeps data inputs in their order, and sorts control inputs, whose order means nothing."""
    return reference[0], reference[1] if reference[0] else 0
