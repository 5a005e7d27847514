"""Reads the `images` setting, which names the parts of an observation that are images, and their axes."""

from typing import Any

from gymnasium import spaces

from rltf.errors import UsageError, label
from rltf.spaces.images import Axes, usual_axes

KeyPath = tuple[Any, ...]


def part_name(path: KeyPath) -> str:
    """Join the keys or indices that lead to a part with dots. An observation without parts is called `obs`."""
    return ".".join(map(str, path)) or "obs"


def axis_letters(axes: Axes) -> str:
    """Return one letter for each axis of an image: h for its height, w for its width, and c for any other."""
    return "".join({axes[0]: "h", axes[1]: "w"}.get(axis, "c") for axis in range(len(axes)))


def chosen_axes(images: tuple[str, ...], parts: list[tuple[KeyPath, spaces.Space]]) -> dict[KeyPath, Axes] | None:
    """Return the (height, width, *channels) axes of each part that the setting names, by path; or None for auto."""
    if images in (("auto",), ("none",)):
        return None if images == ("auto",) else {}
    by_name, chosen = {part_name(path): (path, space) for path, space in parts}, {}
    for entry in images:
        name, _, letters = (entry, "", "") if entry in by_name or ":" not in entry else entry.rpartition(":")
        refusal = f"{label('images')} cannot hold {entry!r}"
        if name not in by_name:
            raise UsageError(f"{refusal}: give auto alone, none alone, or some of {', '.join(by_name)}")
        path, space = by_name[name]
        if not isinstance(space, spaces.Box) or not 2 <= len(space.shape) <= 4:
            raise UsageError(f"{refusal}: an image is a Box of rank 2 to 4, and this is {space}")
        if not space.is_bounded():
            raise UsageError(f"{refusal}: an image is scaled by its bounds, and {space} lacks some")
        letters = letters or axis_letters(usual_axes(space.shape))
        if len(letters) != len(space.shape) or sorted(letters.replace("c", "")) != ["h", "w"]:
            raise UsageError(f"{refusal}: the shape {space.shape} needs one h, one w, and a c for each other axis")
        chosen[path] = tuple(sorted(range(len(letters)), key=lambda axis: "hwc".index(letters[axis])))
    return chosen
