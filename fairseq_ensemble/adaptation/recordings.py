"""What `adapt` is given: a manifest, or a folder of recordings. Either may come with texts or with none."""

import logging
from pathlib import Path

from ..data.audio_files import measure_frames, read_stored_features
from ..data.locations import audio_files
from ..data.manifest import Utterance, read_manifest
from ..data.tables import COLUMNS
from ..support.errors import EnsembleError
from ..support.text import words_only
from ..transcripts.folders import SUFFIXES, TranscriptFiles

logger = logging.getLogger(__name__)

_FEWEST_SECONDS = 60


def read_recordings(data: Path, transcripts: Path | None) -> list[Utterance]:
    """The recordings, of any length. Either all have a text, or none has."""
    if data.is_dir():
        recordings = _read_folder(data, transcripts)
    elif transcripts is not None:
        raise EnsembleError(f"--transcripts is for a folder of recordings, and {data} is not a folder.")
    elif data.suffix.lower() not in (".tsv", ".csv", ".txt") and data.exists():
        raise EnsembleError(f"{data} is neither a manifest (.tsv) nor a folder. For a recording, give its folder.")
    else:
        recordings = read_manifest(data)
        if recordings[0].text is None and (columns := set(COLUMNS["text"]).intersection(recordings[0].columns or ())):
            raise EnsembleError(
                f"{data} has a column '{min(columns)}'. Name it tgt_text, or remove it to use no texts."
            )
    if empty := [recording for recording in recordings if not (recording.text is None or words_only(recording.text))]:
        raise EnsembleError(
            f"{empty[0].origin} has an empty text ({len(empty)} of {len(recordings)} do). Write it, or take that "
            "recording out. To learn without transcripts, give none: no text files, or no tgt_text column."
        )
    if read_stored_features(recordings[0].audio) is not None:
        raise EnsembleError(f"{recordings[0].audio} holds stored features, and adapting needs the recordings.")
    require_enough(recordings, f"{data} has")
    return recordings


def seconds_of(utterances: list[Utterance]) -> float:
    """Their total duration."""
    return sum(utterance.frames for utterance in utterances) / 100


def require_enough(utterances: list[Utterance], subject: str) -> None:
    """Refuses too little speech both to learn from and to check on. The message starts with `subject`."""
    if (seconds := seconds_of(utterances)) < _FEWEST_SECONDS:
        raise EnsembleError(
            f"{subject} {seconds:.0f} s of speech, which is too little. Adapting needs at least {_FEWEST_SECONDS} s, "
            "and 15 minutes are much better."
        )


def _read_folder(folder: Path, transcripts_folder: Path | None) -> list[Utterance]:
    """What `transcribe` wrote and nobody corrected is no transcript: the ensemble would make no errors against it."""
    if transcripts_folder is not None and not transcripts_folder.is_dir():
        raise EnsembleError(f"--transcripts names {transcripts_folder}, and there is no such folder.")
    transcripts = TranscriptFiles(transcripts_folder or folder)
    corrected = {name for name, paths in transcripts.files.items() if not transcripts.uncorrected.issuperset(paths)}
    if not corrected and (manifests := sorted(folder.glob("*.tsv"))):
        raise EnsembleError(f"{folder} has a manifest. Name the one to learn from, as in {manifests[-1]}.")
    files, recordings = audio_files(str(folder), SUFFIXES), []
    for file in files:
        if (name := transcripts.find(Path(file), Path(file).relative_to(folder))) in corrected:
            path, entry = transcripts.read(str(name))
            recordings.append(Utterance(file, file, measure_frames(file), entry.text, origin=str(path)))
    if not recordings and (corrected or transcripts_folder):
        stray = f", and {transcripts.files[min(corrected)][0]} is no recording's" if corrected else ""
        raise EnsembleError(
            f"No recording in {folder} has a corrected transcript in {transcripts_folder or folder}{stray}. Name each "
            f"as its recording, as in {Path(files[0]).relative_to(folder).with_suffix('.txt')}. To learn without "
            "transcripts, give a folder that holds only recordings."
        )
    stems, known = {Path(file).with_suffix("") for file in files}, {*map(Path, files), *transcripts.uncorrected}
    if not recordings and (
        unread := [one for one in folder.rglob("*.*") if one.with_suffix("") in stems and one not in known]
    ):
        raise EnsembleError(
            f"{unread[0]} may be a transcript, but only {', '.join(SUFFIXES)} are read. Convert or move it."
        )
    if 0 < len(recordings) < len(files):
        logger.info("Left out %d of %d recordings, with no corrected text.", len(files) - len(recordings), len(files))
    return recordings or [Utterance(file, file, measure_frames(file), origin=file) for file in files]
