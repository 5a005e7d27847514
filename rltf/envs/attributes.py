"""The attributes of an environment that were set through rltf, as a curriculum does."""

import copy
import inspect
from typing import Any

from rltf.state import State, is_plain


class Attributes:
    """Those that hold plain data are checkpointed. `layers` are an environment's wrappers, and then itself."""

    def __init__(self, layers: list[Any]) -> None:
        self._layers = layers
        self._originals: State = {}

    @property
    def unsaved(self) -> list[str]:
        return [name for name in self._originals if not is_plain(self.get(name))]

    def get(self, name: str) -> Any:
        return getattr(self._holder(name), name)

    def set(self, name: str, value: Any) -> None:
        self._originals.setdefault(name, self.get(name))
        setattr(self._holder(name), name, value)

    def state_dict(self) -> State:
        unsaved = self.unsaved
        return {name: self.get(name) for name in self._originals if name not in unsaved}

    def load_state_dict(self, state: State) -> None:
        """Those that had not been set by then get their first values back."""
        originals = {name: copy.deepcopy(self._originals[name]) for name in self.state_dict()}
        for name, value in (originals | state).items():
            if any(hasattr(layer, name) for layer in self._layers) and not name.startswith("__"):
                self.set(name, value)

    def _holder(self, name: str) -> Any:
        """The outermost layer that has it, as for `get_wrapper_attr`. One that only passes it on does not count."""
        for layer in self._layers[:-1]:
            if not isinstance(inspect.getattr_static(layer, name, property()), property):
                return layer
        for layer in reversed(self._layers):
            if hasattr(layer, name):
                return layer
        raise AttributeError(f"{self._layers[0]} has no attribute {name!r}")
