"""State as JSON and NumPy arrays. Reading either back executes nothing."""

import base64
import io
import json
import math
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from rltf.errors import UsageError

LONGEST_INLINE = 2**14  # Shorter bytes go into the JSON, which is quicker than an entry in the .npz archive.
_PLAIN = {int, str, bool, type(None)}  # These are most of a state, and need neither encoding nor a path.


def pack_arrays(arrays: Mapping[str, Any]) -> bytes:
    data = io.BytesIO()
    np.savez(data, allow_pickle=False, **arrays)
    return data.getvalue()


def unpack_arrays(data: bytes) -> dict[str, np.ndarray]:
    with np.load(io.BytesIO(data), allow_pickle=False) as archive:
        return dict(archive)


def pack(state: Any) -> tuple[bytes, bytes]:
    """Return a JSON text and an .npz archive. A type that JSON lacks is written as {"$type": value}."""
    arrays: dict[str, np.ndarray] = {}

    def encode(value: Any, path: str) -> Any:
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            name = path if path not in arrays and path.isprintable() else f"array{len(arrays)}"
            arrays[name] = np.asarray(value)
            return {"$array" if isinstance(value, np.ndarray) else "$scalar": name}
        if isinstance(value, float) and not math.isfinite(value):
            return {"$float": str(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, bytes):
            if len(value) <= LONGEST_INLINE:
                return {"$base64": base64.b64encode(value).decode()}
            return {"$bytes": encode(np.frombuffer(value, np.uint8), path)}
        if isinstance(value, Mapping):
            if all(type(key) is str and not key.startswith("$") for key in value):
                return {
                    key: item if type(item) in _PLAIN else encode(item, f"{path}/{key}".lstrip("/"))
                    for key, item in value.items()
                }
            return {"$dict": encode([list(pair) for pair in value.items()], path)}
        if isinstance(value, list | tuple | set | deque):
            items = [
                item if type(item) in _PLAIN else encode(item, f"{path}/{index}") for index, item in enumerate(value)
            ]
            if isinstance(value, deque):
                return {"$deque": [items, value.maxlen]}
            return items if isinstance(value, list) else {"$set" if isinstance(value, set) else "$tuple": items}
        raise UsageError(
            f"a checkpoint cannot hold the {type(value).__name__} at {path}: a state_dict may hold numbers, text, "
            "NumPy arrays, and lists, tuples, sets and dicts of them"
        )

    return json.dumps(encode(state, "")).encode(), pack_arrays(arrays)


def unpack(text: bytes, archive: bytes) -> Any:
    arrays = unpack_arrays(archive)
    readers: dict[str, Any] = {
        "$array": arrays.__getitem__,
        "$scalar": lambda name: arrays[name][()],
        "$float": float,
        "$bytes": np.ndarray.tobytes,
        "$base64": base64.b64decode,
        "$dict": dict,
        "$set": set,
        "$tuple": tuple,
        "$deque": lambda parts: deque(*parts),
    }

    def decode(entries: dict[str, Any]) -> Any:
        tag = next(iter(entries), "")
        return readers[tag](entries[tag]) if tag.startswith("$") else entries

    return json.loads(text, object_hook=decode)
