"""An ensemble as the teacher of a member in training."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..engine.engine import Engine
from ..engine.results import System
from ..engine.spec import EnsembleSpec
from ..errors import EnsembleError
from ..members import Location, open_member
from ..options import Options
from ..search.combined import CombinedDecoder
from ..search.scoring import GivenTexts
from .distillation import Lesson
from .teacher_cache import TeacherCache

_OUTPUT = np.dtype([("token", "<i4"), ("log_prob", "<f4")])
_SEQUENCE_LEVEL = "Let the teachers write the student's data instead, with `fairseq-ensemble label`."


class Teachers:
    def __init__(self, options: Options, reads: str, symbols: Sequence[str], top_k: int, cache: Path | None) -> None:
        """`symbols` are the student's tokens, in whose order every text and lesson is given."""
        for position, name in enumerate(options.members):
            if Location(name).config:
                raise EnsembleError(
                    f"The teacher {name} is pretrained, with other tokens than yours. {_SEQUENCE_LEVEL}"
                )
            if (tokenizer := open_member(name, options.for_member(position)).tokenizer) is not None:
                _require_same_tokens(name, tokenizer.symbols, symbols)
        self.spec = spec = EnsembleSpec(options, reads)
        for member, lexicon in zip(spec.members, spec.token_sets.lexicons, strict=False):
            _require_same_tokens(member.name, lexicon.symbols, symbols)
        if spec.selector is not None:
            raise EnsembleError(f"A selector chooses whole texts, and gives no odds of a token. {_SEQUENCE_LEVEL}")
        places = {symbol: place for place, symbol in enumerate(symbols)}
        self._to_student = torch.tensor([places[symbol] for symbol in spec.symbols])
        self._from_student = self._to_student.argsort()
        self._top_k = min(top_k, len(symbols))
        identity = (self._top_k, list(symbols), spec.corpus.source_symbols)
        self._cache = None if cache is None else TeacherCache(cache, spec.digest(*identity))
        self._engine: Engine | None = None

    def teach(
        self,
        sources: Sequence[bytes],
        texts: Sequence[np.ndarray],
        dataset_of: Callable[[list[int]], Any],
        device: torch.device,
    ) -> Lesson:
        """For all the tokens of `texts`, one text after another.

        `sources` tell the rows' inputs apart, and `dataset_of` gives some of the rows as the teachers read them.
        """
        keys = [
            hashlib.blake2b(b"%d %b%b" % (len(text), source, text.tobytes()), digest_size=16).digest()
            for source, text in zip(sources, texts, strict=True)
        ]
        known = {} if self._cache is None else self._cache.read(keys)
        if missing := [row for row, key in enumerate(keys) if key not in known]:
            outputs = self._outputs(dataset_of(missing), [texts[row] for row in missing], device)
            fresh = {keys[missing[row]]: given for row, given in outputs.items()}
            known |= fresh
            if self._cache is not None:
                self._cache.write(fresh)
        joined = np.frombuffer(b"".join(map(known.__getitem__, keys)), _OUTPUT).reshape(-1, self._top_k)
        tokens, log_probs = joined["token"].astype(np.int64), joined["log_prob"].copy()
        return Lesson(torch.from_numpy(tokens).to(device), torch.from_numpy(log_probs).to(device))

    @torch.no_grad()
    def _outputs(self, dataset: Any, texts: Sequence[np.ndarray], device: torch.device) -> dict[int, bytes]:
        # They load on first need, so that a full cache spares their memory.
        engine = self._engine = self._engine or Engine.load(self.spec, [device])
        outputs: dict[int, bytes] = {}
        rule = engine.rule(System(self.spec.combiner))
        for batch in engine.batches(dataset, positions=rule.positions):
            given: list[Tensor] = [self._from_student[torch.from_numpy(texts[row])].to(device) for row in batch.rows]
            table = np.empty((len(given), max(map(len, given)), self._top_k), _OUTPUT)
            for step in GivenTexts([[text] for text in given]).walk(
                CombinedDecoder(batch.encoded, rule, 1, texts=given)
            ):
                log_probs, tokens = step.log_probs.float().topk(self._top_k)
                sentences = step.rows.cpu().numpy()
                table["token"][sentences, step.position] = self._to_student[tokens.cpu()].numpy()
                table["log_prob"][sentences, step.position] = log_probs.cpu().numpy()
            outputs |= {row: table[place, : len(given[place])].tobytes() for place, row in enumerate(batch.rows)}
        return outputs


def _require_same_tokens(name: str, theirs: Sequence[str], students: Sequence[str]) -> None:
    if differing := set(theirs) ^ set(students):
        raise EnsembleError(
            f"The teacher {name} has other tokens than the student: {len(differing)} are not shared, such as "
            f"{min(differing)!r}. {_SEQUENCE_LEVEL}"
        )
