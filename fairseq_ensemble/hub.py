"""Models on the Hugging Face hub. huggingface_hub is imported on first use, and keeps the cache."""

import json
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from .caches import cache_entry
from .errors import EnsembleError
from .files import digest, replacing

logger = logging.getLogger(__name__)

_PATIENCE_SECONDS = 5
_SETTINGS_SUFFIXES = (".json", ".txt", ".model", ".spm", ".tiktoken")
_COMMIT = re.compile(r"[0-9a-f]{40}")
# The first two log every request, and the third what it finds amiss in a model's card.
_TALKATIVE_LOGGERS = ("httpx", "httpx2", "huggingface_hub.repocard_data")


def without_commit(name: str) -> str:
    """A member's name without its pinned commit, for the log. At debug level the commit stays."""
    repository, _, revision = name.rpartition("@")
    return repository if _COMMIT.fullmatch(revision) and not logger.isEnabledFor(logging.DEBUG) else name


@contextmanager
def _without_telemetry() -> Iterator[None]:
    """Turns off the hub client's telemetry, which names the user's tools and reports on transfers, for our calls."""
    from huggingface_hub import constants

    loggers = list(map(logging.getLogger, _TALKATIVE_LOGGERS))
    levels, was_off = [talkative.level for talkative in loggers], constants.HF_HUB_DISABLE_TELEMETRY
    constants.HF_HUB_DISABLE_TELEMETRY = True
    for talkative in loggers:
        talkative.setLevel(logging.ERROR)
    try:
        yield
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = was_off
        for talkative, level in zip(loggers, levels, strict=True):
            talkative.setLevel(level)


def weight_files(names: Iterable[str]) -> list[str]:
    """Of a model's files, those that transformers takes its weights from."""
    names = sorted(names)
    for stem, suffix in (("model", ".safetensors"), ("pytorch_model", ".bin")):
        if stem + suffix in names:
            return [stem + suffix]
        if shards := [name for name in names if name.startswith(f"{stem}-") and name.endswith(suffix)]:
            return shards
    return []


class HubModel:
    """A model's files on the hub, fetched on demand. The hub is asked once, briefly; failing that, the cache serves."""

    def __init__(self, repository: str, revision: str | None = None) -> None:
        self._repository, self._revision = repository, revision
        self._name = f"{repository}@{revision}" if revision else repository
        self._unreachable: Exception | None = None

    @cached_property
    def folder(self) -> Path:
        """The cached snapshot, with everything but the weights. Its name is the commit."""
        if self._listing and "config.json" not in self._listing:
            raise EnsembleError(f"{self._name} is on the hub, but has no config.json: it is not a transformers model.")
        folder = self.file("config.json").parent
        self._complete(folder, [name for name in self._listing if name.endswith(_SETTINGS_SUFFIXES)])
        return folder

    def fetch_weights(self) -> None:
        """Downloads the weights into `folder`, unless they are there."""
        self._complete(self.folder, weight_files(self._listing))
        if self._unreachable and not weight_files(path.name for path in self.folder.iterdir()):
            raise self._explain(self._unreachable)

    def fetch_code(self) -> None:
        """Downloads the model's Python files into `folder`, unless they are there."""
        self._complete(self.folder, [name for name in self._listing if name.endswith(".py")])

    def file(self, name: str, prefer_cache: bool = False) -> Path:
        """The path of one file, downloaded if need be. With `prefer_cache`, a cached copy is not checked."""
        import huggingface_hub

        cached = huggingface_hub.try_to_load_from_cache(self._repository, name, revision=self._revision)
        if isinstance(cached, str) and (prefer_cache or not self._listing):
            return Path(cached)
        if not self._listing and self._unreachable:
            raise self._explain(self._unreachable)
        try:
            with _without_telemetry():
                return Path(huggingface_hub.hf_hub_download(self._repository, name, revision=self._revision))
        except Exception as error:  # the classes depend on the hub client's HTTP library
            raise self._explain(error) from None

    @cached_property
    def _listing(self) -> list[str]:
        """The files at the top of the repository, or none if the hub gives no list."""
        is_pinned = _COMMIT.fullmatch(self._revision or "")
        if not is_pinned or (folder := cache_entry("listing-v1", digest(self._name))) is None:
            return self._ask_for_listing()
        # A commit never changes, so a model that has been downloaded needs no word with the hub.
        with suppress(OSError, ValueError):
            return json.loads((folder / "files.json").read_bytes())
        if listing := self._ask_for_listing():
            with suppress(EnsembleError), replacing(folder / "files.json") as scratch:
                scratch.write_text(json.dumps(listing))
        return listing

    def _ask_for_listing(self) -> list[str]:
        import huggingface_hub

        try:
            with _without_telemetry():
                info = huggingface_hub.model_info(self._repository, revision=self._revision, timeout=_PATIENCE_SECONDS)
        except Exception as error:
            self._unreachable = error
            return []
        return [file.rfilename for file in info.siblings or () if "/" not in file.rfilename]

    def _complete(self, folder: Path, names: list[str]) -> None:
        if missing := [name for name in names if not (folder / name).exists()]:
            logger.info("downloading from %s: %s", without_commit(self._name), ", ".join(missing))
        for name in missing:
            if self.file(name).parent != folder:
                raise EnsembleError(f"{self._name} changed on the hub while it was downloading. Run the command again.")

    def _explain(self, error: Exception) -> EnsembleError:
        from huggingface_hub import errors

        cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__ else error
        status = cause.response.status_code if isinstance(cause, errors.HfHubHTTPError) else None
        if isinstance(cause, errors.GatedRepoError):
            return EnsembleError(
                f"{self._name} is gated. Accept its terms on its hub page, then run `hf auth login` or set HF_TOKEN."
            )
        if isinstance(cause, errors.RevisionNotFoundError) or (
            status == 404 and self._revision and not isinstance(cause, errors.RepositoryNotFoundError)
        ):
            return EnsembleError(f"{self._repository} has no revision '{self._revision}' on the hub.")
        if status in (401, 404):
            return EnsembleError(
                f"{self._name} is not a file or folder here, and the hub has no such model. Check the spelling; "
                "for a private model, run `hf auth login` or set HF_TOKEN."
            )
        if status == 403:
            return EnsembleError(
                f"{self._name} is not a file or folder here, and the hub refuses it (403). Check the spelling, and "
                "that your token or your mirror gives access to it."
            )
        reason = str(cause).splitlines()[0].rstrip(".") if str(cause) else type(cause).__name__
        return EnsembleError(
            f"{self._name} is not a file or folder here, is not whole in the cache, and cannot be fetched: {reason}. "
            "The hub may be out of reach; a folder that holds the model works without it."
        )
