"""fairseq's speech manifests: one utterance a row."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..errors import EnsembleError
from ..files import write_file
from .audio_files import file_of, measure_frames
from .tables import read_table


@dataclass(slots=True)
class Utterance:
    id: str
    audio: str
    frames: int
    text: str | None = None
    speaker: str = ""
    language: str = ""
    origin: str = ""  # the manifest and line, for messages


@contextmanager
def blaming(origin: str) -> Iterator[None]:
    """Prefix errors with the row that caused them."""
    try:
        yield
    except EnsembleError as error:
        raise EnsembleError(f"{origin}: {error}" if origin else str(error)) from None


def read_manifest(path: Path, audio_root: str = "", trust_lengths: bool = False) -> list[Utterance]:
    """Read a manifest and check its audio. `trust_lengths` takes `n_frames` as given, to spare opening every file."""
    roots = list(dict.fromkeys([path.parent / audio_root, path.parent, Path(audio_root)]))
    utterances: dict[str, Utterance] = {}
    for line, row in read_table(path, key_column="audio"):
        origin = f"{path}, line {line}"
        with blaming(origin):
            name = row.get("id") or row["audio"]
            if name in utterances:
                raise EnsembleError(f"the id '{name}' is already used at {utterances[name].origin}. Ids must differ.")
            audio = _locate(row["audio"], roots)
            stated = row.get("n_frames", "")
            frames = int(stated) if trust_lengths and stated.isdecimal() and int(stated) else measure_frames(audio)
        utterances[name] = Utterance(
            name, audio, frames, row.get("tgt_text"), row.get("speaker", ""), row.get("tgt_lang", ""), origin
        )
    if not utterances:
        raise EnsembleError(f"{path} has a header but no rows.")
    return list(utterances.values())


def _locate(location: str, roots: Sequence[Path]) -> str:
    if not location:
        raise EnsembleError("the audio field is empty.")
    for root in roots:
        candidate = str(root / location)
        try:
            if file_of(candidate).is_file():
                return candidate
        except OSError as error:
            raise EnsembleError(f"Cannot open {candidate}: {error.strerror}.") from None
    raise EnsembleError(f"there is no file {roots[0] / location}. Check the path, and audio_root in config.yaml.")


def write_manifest(path: Path, utterances: Iterable[Utterance]) -> None:
    rows = [("id", "audio", "n_frames", "tgt_text", "speaker")]
    rows += [(u.id, u.audio, str(u.frames), u.text or "", u.speaker) for u in utterances]
    write_file(path, "".join("\t".join(row) + "\n" for row in rows))
