"""Views: a member's weights, with changed audio or an adapter. They are named as in `MEMBER[speed=0.9,shift=0.04]`."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import pad

from ..features import Audio
from ..features.base import frame_shape
from ..support.errors import EnsembleError
from ..support.naming import VIEW_SETTINGS
from ..support.registry import UsersFunction
from .adapters import Adapter

_RANGES = {"speed": (0.5, 2.0), "shift": (0.0, 1.0)}
_MOST_SECONDS_CHANGED = 0.05  # by a user's function, which may round the length to whole frames


@dataclass(frozen=True)
class View:
    """The changes to a recording, in the order of the fields, and any adapter. The default changes nothing."""

    function: UsersFunction | None = None  # from samples and their rate to samples
    shift: float = 0.0  # seconds of silence before it
    speed: float = 1.0
    adapter: Adapter | None = None

    @classmethod
    def parse(cls, brackets: str) -> "View":
        """Reads the end of a member's name, imports any function that it names, and reads any adapter."""
        # A folder's name can look like more settings, as run,lr=2 does.
        separator = rf",(?=\s*(?:{VIEW_SETTINGS})\s*=)" if "adapter" in brackets else r",(?=\s*\w+\s*=)"
        pairs = [setting.strip().partition("=")[::2] for setting in re.split(separator, brackets[1:-1])]
        if len(settings := dict(pairs)) < len(pairs):
            raise EnsembleError("give each setting once.")
        function = UsersFunction.of(settings.pop("audio")) if "audio" in settings else None
        adapter = Adapter.read(Path(settings.pop("adapter")).expanduser()) if "adapter" in settings else None
        return cls(function, adapter=adapter, **{key: _number(key, text) for key, text in settings.items()})

    @property
    def key(self) -> str:
        """What tells a view from the model's others, wherever its files are. It is empty for no change."""
        adapter = "" if self.adapter is None else f",{self.adapter.lora.key}"
        return "" if self == View() else f"[{self.function and self.function.name},{self.shift},{self.speed}{adapter}]"

    def __call__(self, audio: Audio) -> Audio:
        rate = audio.sample_rate
        samples = audio.samples if self.function is None else self._through_function(audio)
        samples = Audio(pad(samples, (round(self.shift * rate), 0)), rate).at_speed(self.speed).samples
        return Audio(pad(samples, (0, max(0, frame_shape(rate)[0] - len(samples)))), rate)  # one frame at least

    def _through_function(self, audio: Audio) -> torch.Tensor:
        assert self.function is not None
        name, rate = self.function.name, audio.sample_rate
        own_copy = audio.samples.numpy().copy()  # the other members need the original
        samples = np.asarray(self.function.call(own_copy, rate))
        if samples.ndim != 1 or samples.dtype.kind != "f" or not np.isfinite(samples).all():
            raise EnsembleError(
                f"{name} must return finite floats in one dimension, not {samples.dtype} {samples.shape}."
            )
        if abs(len(samples) - len(audio.samples)) > _MOST_SECONDS_CHANGED * rate:
            raise EnsembleError(
                f"{name} was given {len(audio.samples)} samples, and returned {len(samples)}. It must keep the "
                "length and the sample rate, or the words' times would be wrong."
            )
        return torch.from_numpy(samples.astype(np.float32))

    def heard_seconds(self, seconds: float) -> float:
        """A time in the recording, or its duration, in the changed audio."""
        return (seconds + self.shift) / self.speed

    def original_seconds(self, heard: np.ndarray) -> np.ndarray:
        """Times in the changed audio, in the recording."""
        return heard * self.speed - self.shift


def _number(key: str, text: str) -> float:
    if key not in _RANGES:
        raise EnsembleError(f"a view has no setting '{key}'. It has speed, shift, audio and adapter.")
    try:
        number = float(text)
    except ValueError:
        number = np.nan
    least, most = _RANGES[key]
    if not least <= number <= most or (key == "speed" and number != round(number, 2)):
        steps = ", in steps of 0.01" if key == "speed" else " seconds"
        raise EnsembleError(f"{key} must be from {least:g} to {most:g}{steps}, not '{text}'.")
    return number
