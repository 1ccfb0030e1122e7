"""Training a LoRA adapter on a member's encoder, through peft. A run that is killed resumes from its last minute."""

import json
import logging
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from pickle import UnpicklingError
from statistics import fmean
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, distributed, nn

from ..data.audio_files import read_audio
from ..data.manifest import Utterance, prefix_errors
from ..data.vocabulary import UNK
from ..engine.devices import Ranks, precision_on
from ..features import Audio
from ..members import adapters
from ..members.token_set import TokenSet
from ..runtime.heap import release_freed_memory
from ..runtime.machine import adapt_threads, has_bfloat16
from ..search.consensus.wording import spell
from ..search.words import words_in
from ..support.errors import EnsembleError
from ..support.files import digest, replacing
from ..support.progress import track

logger = logging.getLogger(__name__)

_RANK, _ALPHA = 16, 32
# The encoder's feed-forward, value and output layers, under the names that architectures give them.
_LAYER = re.compile(r"^(?!.*decoder).*?\blayers?\.(\d+)\.(?:.*\.)?(?:linear[12]|fc[12]|\w*dense|(?:v|o|out)_proj)$")
_FROZEN_SHARE = 1 / 8  # of the blocks. The first ones can run at the highest frame rate, and cost the most
_LEARNING_RATE, _WARMUP_SHARE = 4e-4, 0.1
_STEP_FRAMES = 1600
_FEWEST_EPOCHS, _MOST_EPOCHS, _ENOUGH_STEPS = 2, 5, 64  # little data gets more epochs
_PATIENCE = 2  # epochs in a row that are not kept
_MASKS, _WIDEST_MASK_SHARE = 2, 0.2  # of the mel bins. Masks in time would hide whole words from so little data
_CHECKPOINT_SECONDS = 60
_CHECKPOINT_FORMAT = 1

_Step = list[list[Utterance]]  # those of each rank's input


@dataclass
class _Progress:
    """All that a checkpoint holds beside the adapter and its optimizer."""

    steps: int = 0
    losses: list[float] = field(default_factory=list)  # on the tuning utterances: at the start, and after each epoch
    best: dict[str, Tensor] = field(default_factory=dict)  # the adapter after the last epoch that is kept

    def is_kept(self, epoch: int) -> bool:
        """Whether an epoch has at least half of the best fall in the loss so far.

        The lowest loss is no guide within that. A member that grows surer has a higher loss, and still fewer errors.
        """
        return self.losses[epoch] <= (self.losses[0] + min(self.losses[: epoch + 1])) / 2

    @property
    def is_overfitted(self) -> bool:
        """Whether the loss fell, and the last epochs lost that again. It often rises for the first dozen steps."""
        last_epochs = range(len(self.losses))[-_PATIENCE:]
        return min(self.losses) < self.losses[0] and not any(map(self.is_kept, last_epochs))


class Trainer:
    """Trains one adapter. Under torchrun, each rank takes a part of every step's audio.

    Utterances are joined end to end into one input for each step. So nothing is padded, Whisper's window is well used,
    and a member that learns from single sentences still hears several in a row, as it does in a long recording.
    """

    def __init__(self, spec: Any, device: torch.device, ranks: Ranks) -> None:
        """`spec` is that of an `Adaptable` Hugging Face member."""
        import peft

        self._spec, self._device, self._ranks = spec, device, ranks
        self._token_set = TokenSet(spec.tokenizer, spec.name)
        release_freed_memory()
        self._model = spec.load_in_transformers(device, _dtype_for(device, spec))
        # A batch norm that is stored in float32 is not converted, and would keep all of the weights' file in memory.
        for norm in (module for module in self._model.modules() if isinstance(module, nn.BatchNorm1d)):
            norm.load_state_dict({name: tensor.clone() for name, tensor in norm.state_dict().items()}, assign=True)
        self._model.config.tie_word_embeddings = False  # or peft looks for input embeddings, which CTC models lack
        config = peft.LoraConfig(r=_RANK, lora_alpha=_ALPHA, target_modules=_layers_to_adapt(self._model, spec.name))
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            # The model stays in eval mode, so that its batch norms keep the statistics that decoding uses.
            self._peft_model = peft.get_peft_model(self._model, config).eval()
        self._parameters = {name: one for name, one in self._model.named_parameters() if one.requires_grad}
        self._optimizer = torch.optim.AdamW(self._parameters.values(), weight_decay=0)
        self._longest = min(_STEP_FRAMES, spec.limits.source or _STEP_FRAMES) / ranks.count

    def train(self, training: list[Utterance], tuning: list[Utterance], checkpoint: Path) -> list[float]:
        """Trains until the end, or until the loss on `tuning` rises. Returns that loss at the start and by epoch."""
        contents = [(utterance.frames, utterance.text) for utterance in training + tuning]  # wherever the files are
        key = digest(_CHECKPOINT_FORMAT, self._spec.fingerprint, self._ranks.count, contents)
        progress = self._resume(checkpoint, key)
        epochs: list[list[_Step]] = []
        while len(epochs) < (_FEWEST_EPOCHS if sum(map(len, epochs)) >= _ENOUGH_STEPS else _MOST_EPOCHS):
            epochs.append(self._steps_of(training, np.random.default_rng(len(epochs))))
        steps = [(step, step is epoch[-1]) for epoch in epochs for step in epoch]
        if not progress.losses:
            self._evaluate(tuning, progress)
        first, started = progress.steps, time.monotonic()
        saved = started
        for index in track(range(first, len(steps)), "" if self._ranks.rank else "Training"):
            if progress.is_overfitted:
                break
            inputs, ends_epoch = steps[index]
            self._step(inputs, index, len(steps))
            progress.steps += 1
            if ends_epoch:
                self._evaluate(tuning, progress)
                left = (time.monotonic() - started) / (progress.steps - first) * (len(steps) - progress.steps)
                losses = f"the held-out loss has gone from {progress.losses[0]:.3f} to {progress.losses[-1]:.3f}"
                epoch = f"Epoch {len(progress.losses) - 1} of {len(epochs)}"
                self._log(f"{epoch}: {losses}. Time left: {timedelta(seconds=round(left))}.")
            if ends_epoch or time.monotonic() - saved >= _CHECKPOINT_SECONDS:
                self._save(checkpoint, key, progress)
                saved = time.monotonic()
        self._model.load_state_dict(progress.best, strict=False)
        return progress.losses

    def files(self) -> dict[str, bytes]:
        """The adapter in peft's format, by file name."""
        import peft

        location = self._spec.location
        config = self._peft_model.active_peft_config.to_dict()
        config["target_modules"] = sorted(config["target_modules"])
        config["base_model_name_or_path"] = location.name.partition("@")[0] if location.hub else location.path.name
        config |= {"revision": location.revision or None, "inference_mode": True}
        state = peft.get_peft_model_state_dict(self._peft_model, save_embedding_layers=False)
        note = json.dumps({"format": adapters.FORMAT_VERSION, "base_fingerprint": self._spec.fingerprint})
        weights = safetensors.torch.save(state, {"format": "pt", adapters.NOTE: note})
        return {adapters.CONFIG: json.dumps(config, indent=2).encode(), adapters.WEIGHTS: weights}

    def _steps_of(self, utterances: list[Utterance], random: np.random.Generator) -> list[_Step]:
        """One epoch's steps in a random order."""
        inputs = self._joined([utterances[index] for index in random.permutation(len(utterances))])
        inputs, count = [inputs[index] for index in random.permutation(len(inputs))], self._ranks.count
        return [inputs[start : start + count] for start in range(0, len(inputs), count)]

    def _joined(self, utterances: list[Utterance]) -> list[list[Utterance]]:
        """The utterances of each input. They have one language, since Whisper is prompted with it."""
        inputs: list[list[Utterance]] = []
        language = attrgetter("language")
        for _, of_language in groupby(sorted(utterances, key=language), language):
            inputs.append([])
            for utterance in of_language:
                if inputs[-1] and sum(one.frames for one in (*inputs[-1], utterance)) > self._longest:
                    inputs.append([])
                inputs[-1].append(utterance)
        return inputs

    def _step(self, inputs: _Step, index: int, total: int) -> None:
        parameters, rank = list(self._parameters.values()), self._ranks.rank
        self._optimizer.zero_grad()
        if rank < len(inputs):
            self._loss(inputs[rank], np.random.default_rng([index, rank])).backward()
        if self._ranks.count > 1:
            for parameter in parameters:
                parameter.grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad / len(inputs)
                distributed.all_reduce(parameter.grad)
        if nn.utils.clip_grad_norm_(parameters, 1.0).isfinite():  # an alignment that is impossible gives no gradient
            share = min((index + 1) / _WARMUP_SHARE, (total - index) / (1 - _WARMUP_SHARE), total) / total
            self._optimizer.param_groups[0]["lr"] = _LEARNING_RATE * share
            self._optimizer.step()

    @torch.no_grad()
    def _evaluate(self, tuning: list[Utterance], progress: _Progress) -> None:
        own = self._joined(tuning)[self._ranks.rank :: self._ranks.count]
        loss = fmean(self._ranks.gather([float(self._loss(utterances)) for utterances in own]))
        progress.losses.append(loss)
        if progress.is_kept(len(progress.losses) - 1):
            progress.best = {name: one.to("cpu", copy=True) for name, one in self._parameters.items()}

    def _loss(self, utterances: Sequence[Utterance], random: np.random.Generator | None = None) -> Tensor:
        """The loss on some utterances in a row. With `random`, some bands of frequencies are masked."""
        adapt_threads()
        spec, rate = self._spec, self._spec.sample_rate
        audio = Audio(torch.cat([_samples_of(utterance, rate) for utterance in utterances]), rate)
        features = spec.prepare(audio)
        if random is not None and features.dim() == 2:  # other members read the waveform itself
            bins = getattr(spec.extractor, "num_mel_bins", features.size(1))
            features = _with_masked_bands(features, bins, random)
        tokens = spell(words_in(" ".join(utterance.text or "" for utterance in utterances)), self._token_set)
        ids = torch.tensor([spec.tokenizer.ids[token] for token in tokens if token > UNK], dtype=torch.long)
        return spec.training_loss(self._model, features.to(self._device), ids.to(self._device), utterances[0].language)

    def _save(self, checkpoint: Path, key: str, progress: _Progress) -> None:
        if not self._ranks.rank:
            state = {"key": key, "adapter": self._parameters, "optimizer": self._optimizer.state_dict()}
            with replacing(checkpoint, "new") as scratch, scratch.open("wb") as file:
                torch.save(state | {"progress": vars(progress)}, file)

    def _resume(self, checkpoint: Path, key: str) -> _Progress:
        """Every rank takes the first one's checkpoint, since another machine may not see the file."""
        (state,) = self._ranks.gather([] if self._ranks.rank else [_read_checkpoint(checkpoint)])
        if state.get("key") != key:
            if state:
                self._log("A stopped run here had other data or another member, so this one starts afresh.")
            return _Progress()
        self._model.load_state_dict(state["adapter"], strict=False)
        self._optimizer.load_state_dict(state["optimizer"])
        self._log(f"Resuming a stopped run, after step {state['progress']['steps']}.")
        return _Progress(**state["progress"])

    def _log(self, message: str) -> None:
        if not self._ranks.rank:
            logger.info("%s", message)


def _read_checkpoint(checkpoint: Path) -> dict[str, Any]:
    try:
        return torch.load(checkpoint, "cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, UnpicklingError):  # there is none, or a power cut damaged it
        return {}


def _dtype_for(device: torch.device, spec: Any) -> torch.dtype:
    """The frozen weights' type: bfloat16 where that is faster, unless the options say. The adapter's is float32."""
    precision = precision_on(device, replace(spec.options, precision=spec.options.precision or "auto", fp16=False))
    is_bfloat16 = precision == "bfloat16" or (precision == "int8" and has_bfloat16())
    return torch.bfloat16 if is_bfloat16 else torch.float32


def _layers_to_adapt(model: nn.Module, name: str) -> list[str]:
    linear = (layer for layer, module in model.named_modules() if isinstance(module, nn.Linear))
    blocks = {layer: int(match[1]) for layer in linear if (match := _LAYER.search(layer))}
    if not blocks:
        raise EnsembleError(f"{name} cannot be adapted: its encoder's layers have names that `adapt` does not know.")
    frozen_blocks = int(_FROZEN_SHARE * (max(blocks.values()) + 1))
    return [layer for layer, block in blocks.items() if block >= frozen_blocks]


def _samples_of(utterance: Utterance, rate: int) -> Tensor:
    with prefix_errors(utterance.origin):
        if not isinstance(audio := read_audio(utterance.audio, rate), Audio):
            raise EnsembleError(f"{utterance.audio} holds stored features, and adapting needs the recording.")
    return audio.at_rate(rate)


def _with_masked_bands(features: Tensor, bins: int, random: np.random.Generator) -> Tensor:
    """Holds some mel bands at their mean. A row may hold several frames or their deltas, each with all the bins."""
    masked = features.unflatten(1, (-1, bins)).clone()
    for width in random.integers(int(_WIDEST_MASK_SHARE * bins) + 1, size=_MASKS):
        band = masked.narrow(2, random.integers(bins - width + 1), width)
        band[:] = band.mean(0)
    return masked.flatten(1)
