"""Draws RND's bonus and attention maps on the images of a video."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from rltf.agents import Agent, AgentRND
from rltf.errors import UsageError
from rltf.spaces import Frames

OVERLAYS = ("bonus", "attention")
STRIP_HEIGHT, SHOWN_STEPS = 72, 200
COLOUR, BACKGROUND = (255, 190, 60), 24
# The receptive field of the second convolution and its stride, in input pixels.
FIELD, STRIDE = 20, 8


class Overlays:
    def __init__(self, agent: Agent, names: Sequence[str]) -> None:
        if not isinstance(agent, AgentRND):
            raise UsageError(f"overlays are of an rnd agent's bonus and attention, and this is {agent.name}")
        if "attention" in names and not agent.config.attention:
            raise UsageError("this agent has no attention maps: it was trained without --attention")
        self._agent: Any = agent
        self._names, self._bonuses = names, deque[float](maxlen=SHOWN_STEPS)
        self._before: tuple[Frames, np.ndarray] | None = None

    def __call__(self, image: np.ndarray, stacks: Frames, actions: np.ndarray, first: bool) -> np.ndarray:
        """Draw on `image`, which shows the newest frame of `stacks`. `first` says whether it starts an episode."""
        if "attention" in self._names:
            image = self._with_attention(image, stacks)
        if "bonus" in self._names:
            if first:
                self._bonuses.clear()
            elif self._before:
                model = self._agent.model
                self._bonuses.append(float(model.bonuses(*self._before, stacks)["bonus"][0]) / model.bonus_scale.std)
            self._before, image = (stacks, actions), np.vstack([image, self._strip(image.shape[1])])
        return image

    def _with_attention(self, image: np.ndarray, stacks: Frames) -> np.ndarray:
        """Tint the image with the first attention layer's mean over heads. The image must show what the agent sees."""
        import cv2

        agent = self._agent
        weights = agent.model.attention_maps(agent.actor.inputs(stacks))[0].numpy()[0].mean(axis=0)
        seen = max(agent.encoder.shape.images, key=lambda x: min(x.shape[:2])).shape
        scale = np.divide(image.shape[1::-1], seen[1::-1])
        placing = np.column_stack([np.diag(STRIDE * scale), FIELD / 2 * scale])
        heat = cv2.warpAffine(weights, placing, image.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)
        strength = 0.65 * ((heat - weights.min()) / (np.ptp(weights) or 1)).clip(0, 1)[..., None]
        return ((1 - strength) * image + strength * np.array(COLOUR)).astype(np.uint8)

    def _strip(self, width: int) -> np.ndarray:
        """Return a chart of the scaled bonus over the last steps, to go below the image."""
        import cv2

        strip = np.full((STRIP_HEIGHT, width, 3), BACKGROUND, np.uint8)
        if self._bonuses:
            x = 6 + np.arange(len(self._bonuses)) * (width - 12) / SHOWN_STEPS
            y = STRIP_HEIGHT - 6 - np.array(self._bonuses) / (max(self._bonuses) or 1) * (STRIP_HEIGHT - 30)
            cv2.polylines(strip, [np.column_stack([x, y]).astype(np.int32)], False, COLOUR, 1, cv2.LINE_AA)
            text = f"bonus {self._bonuses[-1]:.3g} (peak {max(self._bonuses):.3g})"
            cv2.putText(strip, text, (6, 16), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (235, 235, 235), 1, cv2.LINE_AA)
        return strip
