"""Draws RND's bonus and attention maps on the pictures of a film."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from rltf.agents import Agent, AgentRND
from rltf.errors import UsageError
from rltf.spaces import Frames

OVERLAYS = ("bonus", "attention")
STRIP_HEIGHT, SHOWN_STEPS = 72, 200
INK, PAPER = (255, 190, 60), 24
# A position of the second convolution looks at 20 pixels, and the next one at those 8 further on.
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

    def __call__(self, picture: np.ndarray, stacks: Frames, actions: np.ndarray, first: bool) -> np.ndarray:
        """`picture` shows the newest frame of `stacks`, and `first` says whether that starts an episode."""
        if "attention" in self._names:
            picture = self._with_attention(picture, stacks)
        if "bonus" in self._names:
            if first:
                self._bonuses.clear()
            elif self._before:
                model = self._agent.model
                self._bonuses.append(float(model.bonuses(*self._before, stacks)["bonus"][0]) / model.bonus_scale.std)
            self._before, picture = (stacks, actions), np.vstack([picture, self._strip(picture.shape[1])])
        return picture

    def _with_attention(self, picture: np.ndarray, stacks: Frames) -> np.ndarray:
        """The first augmented convolution's, averaged over its heads. The picture must show what the agent sees."""
        import cv2

        agent = self._agent
        weights = agent.model.attention_maps(agent.actor.inputs(stacks))[0].numpy()[0].mean(axis=0)
        seen = max(agent.encoder.shape.images, key=lambda image: min(image.shape[:2])).shape
        scale = np.divide(picture.shape[1::-1], seen[1::-1])
        placing = np.column_stack([np.diag(STRIDE * scale), FIELD / 2 * scale])
        heat = cv2.warpAffine(weights, placing, picture.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)
        strength = 0.65 * ((heat - weights.min()) / (np.ptp(weights) or 1)).clip(0, 1)[..., None]
        return ((1 - strength) * picture + strength * np.array(INK)).astype(np.uint8)

    def _strip(self, width: int) -> np.ndarray:
        """The scaled bonus of the last steps."""
        import cv2

        strip = np.full((STRIP_HEIGHT, width, 3), PAPER, np.uint8)
        if self._bonuses:
            x = 6 + np.arange(len(self._bonuses)) * (width - 12) / SHOWN_STEPS
            y = STRIP_HEIGHT - 6 - np.array(self._bonuses) / (max(self._bonuses) or 1) * (STRIP_HEIGHT - 30)
            cv2.polylines(strip, [np.column_stack([x, y]).astype(np.int32)], False, INK, 1, cv2.LINE_AA)
            text = f"bonus {self._bonuses[-1]:.3g} (peak {max(self._bonuses):.3g})"
            cv2.putText(strip, text, (6, 16), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (235, 235, 235), 1, cv2.LINE_AA)
        return strip
