"""Distillation: an ensemble as the teacher of a member in training, its cached outputs, and the student's loss."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..data.datasets import Dataset
from ..engine.engine import Engine
from ..engine.results import System
from ..engine.spec import EnsembleSpec
from ..members import Location, open_member
from ..options import Options
from ..search.beam.combined import CombinedDecoder
from ..search.beam.scoring import GivenTexts
from ..support.errors import EnsembleError
from ..support.naming import split_view

FORMAT_VERSION = 1
_SECONDS_TO_WAIT_FOR_A_WRITER = 600
_OUTPUT = np.dtype([("token", "<i4"), ("log_prob", "<f4")])
_USE_LABEL = "Let the teachers write the student's data instead, with `fairseq-ensemble label`."


class TeacherCache:
    """Keeps the teachers' outputs by row. `teachers` is a digest of all else that those depend on."""

    def __init__(self, folder: Path, teachers: str) -> None:
        self.path = folder / f"teachers-v{FORMAT_VERSION}-{teachers}.sqlite"
        with self._opened() as database:
            database.execute("CREATE TABLE IF NOT EXISTS lessons (row BLOB PRIMARY KEY, outputs BLOB NOT NULL)")

    def read(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """The stored outputs for those of the keys that have some."""
        with self._opened() as database:
            return dict(row for key in keys for row in database.execute("SELECT * FROM lessons WHERE row = ?", [key]))

    def write(self, outputs: Mapping[bytes, bytes]) -> None:
        """Stores outputs by key, unless another training has done so."""
        with self._opened() as database:
            database.executemany("INSERT OR IGNORE INTO lessons VALUES (?, ?)", outputs.items())

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        """A connection for one transaction, since none may live on into the forks of a data loader."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, _SECONDS_TO_WAIT_FOR_A_WRITER)) as database, database:
                yield database
        except (OSError, sqlite3.Error) as error:
            raise EnsembleError(
                f"Cannot use the teacher cache {self.path}: {error}. Delete it, or give another --teacher-cache."
            ) from None


class TeacherInputs(NamedTuple):
    """The inputs of a training batch, as the teachers need them."""

    keys: list[bytes]  # each identifies one row's input
    dataset_of: Callable[[list[int]], Dataset]  # gives some of the rows as the teachers read them


class TeacherTargets(NamedTuple):
    """The teachers' likeliest tokens at each position of some texts. Both are [positions, top k]."""

    tokens: Tensor
    log_probs: Tensor


def distillation_loss(log_probs: Tensor, targets: TeacherTargets, temperature: float) -> Tensor:
    """The cross-entropy at each position, with both sides softened. `log_probs` are the student's.

    The square keeps the size of the gradient the same at any temperature (Hinton, Vinyals and Dean, 2015).
    """
    softened = log_probs if temperature == 1 else (log_probs / temperature).log_softmax(-1)
    teacher_probs = (targets.log_probs / temperature).softmax(-1)
    return -(temperature**2) * (teacher_probs * softened.gather(-1, targets.tokens)).sum(-1)


class Teachers:
    """The teacher ensemble. `symbols` are the student's tokens, and all token indices in and out are theirs."""

    def __init__(self, options: Options, reads: str, symbols: Sequence[str], top_k: int, cache: Path | None) -> None:
        for position, name in enumerate(options.members):
            if Location(name).config:
                raise EnsembleError(f"The teacher {name} is pretrained, with other tokens than yours. {_USE_LABEL}")
            if (tokenizer := open_member(split_view(name)[0], options.for_member(position)).tokenizer) is not None:
                _require_same_tokens(name, tokenizer.symbols, symbols)
        self.spec = spec = EnsembleSpec(options, reads)
        for member, token_set in zip(spec.members, spec.token_sets.token_sets, strict=False):
            _require_same_tokens(member.name, token_set.symbols, symbols)
        if spec.selector is not None:
            raise EnsembleError(f"A selector chooses whole texts, and gives no odds of a token. {_USE_LABEL}")
        student_indices = {symbol: index for index, symbol in enumerate(symbols)}
        self._to_student = torch.tensor([student_indices[symbol] for symbol in spec.symbols])
        self._from_student = self._to_student.argsort()
        self._top_k = min(top_k, len(symbols))
        identity = (self._top_k, list(symbols), spec.corpus.source_symbols)
        self._cache = None if cache is None else TeacherCache(cache, spec.digest(*identity))
        self._engine: Engine | None = None

    def targets_for(self, inputs: TeacherInputs, texts: Sequence[np.ndarray], device: torch.device) -> TeacherTargets:
        """The targets for all the tokens of `texts`, one text after another."""
        keys = [
            hashlib.blake2b(b"%d %b%b" % (len(text), source, text.tobytes()), digest_size=16).digest()
            for source, text in zip(inputs.keys, texts, strict=True)
        ]
        known = {} if self._cache is None else self._cache.read(keys)
        if missing := [row for row, key in enumerate(keys) if key not in known]:
            outputs = self._outputs(inputs.dataset_of(missing), [texts[row] for row in missing], device)
            fresh = {keys[missing[row]]: output for row, output in outputs.items()}
            known |= fresh
            if self._cache is not None:
                self._cache.write(fresh)
        joined = np.frombuffer(b"".join(map(known.__getitem__, keys)), _OUTPUT).reshape(-1, self._top_k)
        tokens, log_probs = joined["token"].astype(np.int64), joined["log_prob"].copy()
        return TeacherTargets(torch.from_numpy(tokens).to(device), torch.from_numpy(log_probs).to(device))

    @torch.no_grad()
    def _outputs(self, dataset: Dataset, texts: Sequence[np.ndarray], device: torch.device) -> dict[int, bytes]:
        # They load on first need, so that a full cache spares their memory.
        engine = self._engine = self._engine or Engine.load(self.spec, [device])
        outputs: dict[int, bytes] = {}
        setup = engine.setup(System(self.spec.combiner, search="beam"))
        for batch in engine.batches(dataset, positions=setup.positions):
            given: list[Tensor] = [self._from_student[torch.from_numpy(texts[row])].to(device) for row in batch.rows]
            table = np.empty((len(given), max(map(len, given)), self._top_k), _OUTPUT)
            decoder = CombinedDecoder(batch.encoded, setup, 1, texts=given)
            for step in GivenTexts([[text] for text in given]).walk(decoder):
                log_probs, tokens = step.log_probs.float().topk(self._top_k)
                sentences = step.rows.cpu().numpy()
                table["token"][sentences, step.position] = self._to_student[tokens.cpu()].numpy()
                table["log_prob"][sentences, step.position] = log_probs.cpu().numpy()
            outputs |= {row: table[index, : len(given[index])].tobytes() for index, row in enumerate(batch.rows)}
        return outputs


def _require_same_tokens(name: str, teacher_symbols: Sequence[str], student_symbols: Sequence[str]) -> None:
    if differing := set(teacher_symbols) ^ set(student_symbols):
        raise EnsembleError(
            f"The teacher {name} has other tokens than the student: {len(differing)} are not shared, such as "
            f"{min(differing)!r}. {_USE_LABEL}"
        )
