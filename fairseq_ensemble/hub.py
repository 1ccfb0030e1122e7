"""Models on the Hugging Face hub. huggingface_hub is imported on first use, and keeps the cache."""

import json
import logging
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from .caches import cache_entry
from .errors import EnsembleError
from .files import digest, replacing

logger = logging.getLogger(__name__)

_PATIENCE_SECONDS = 5
_EXTRAS_PATIENCE_SECONDS = 2
_SETTINGS_SUFFIXES = (".json", ".txt", ".model", ".spm", ".tiktoken")
_TEMPLATES_FOLDER = "additional_chat_templates"
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
# Asked for one by one when the hub is too busy to list a model's files, which it limits apart from downloads.
_USUAL_FILES = (
    *_WEIGHTS,
    *(f"{name}.index.json" for name in _WEIGHTS),
    *(f"{part}_config.json" for part in ("adapter", "generation", "preprocessor", "processor", "tokenizer")),
    *("config.json", "tokenizer.json", "vocab.json", "target_vocab.json", "vocab.txt", "merges.txt"),
    *("added_tokens.json", "special_tokens_map.json", "normalizer.json", "chat_template.json", "chat_template.jinja"),
    *("spiece.model", "sentencepiece.bpe.model", "tokenizer.model", "source.spm", "target.spm", "README.md"),
)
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


def weight_files(folder: Path, on_hub: Collection[str] = ()) -> list[str]:
    """The files that transformers takes a model's weights from: one, or the shards that its index names."""
    for name in _WEIGHTS:
        if name in on_hub or (folder / name).is_file():
            return [name]
        if (index := folder / f"{name}.index.json").is_file():
            try:
                shards = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
                if any(Path(shard).is_absolute() or ".." in Path(shard).parts for shard in shards):
                    raise ValueError("it names a file outside its folder")
            except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
                raise EnsembleError(f"{index} is not an index of weights: {error}.") from None
            return shards
    return []


def _has_weights(folder: Path) -> bool:
    names = weight_files(folder)
    return bool(names) and all((folder / name).is_file() for name in names)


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
        templates = [name for name in self._listing if name.endswith(".jinja")]
        if not _has_weights(folder):
            self._complete(folder, templates)
        self._try_to_complete(folder, [*templates, *({"README.md"} & set(self._listing))])
        return folder

    def fetch_weights(self) -> None:
        """Downloads the weights into `folder`, unless they are there."""
        self._complete(self.folder, weight_files(self.folder, self._listing))
        if self._unreachable and not self._listing and not _has_weights(self.folder):
            raise self._explain(self._unreachable)

    def fetch_first(self, names: Collection[str]) -> None:
        """Downloads into `folder` the first of these files that the model has, unless one is there."""
        if any((self.folder / name).exists() for name in names):
            return
        if self._unreachable and not self._is_busy:
            raise self._explain(self._unreachable)
        found = self._probe(names) if self._is_busy else [name for name in names if name in self._listing]
        self._complete(self.folder, found[:1])

    def fetch_code(self) -> None:
        """Downloads the model's Python files into `folder`, unless they are there."""
        self._complete(self.folder, [name for name in self._listing if name.endswith(".py")])

    def file(self, name: str, prefer_cache: bool = False) -> Path:
        """The path of one file, downloaded if need be. With `prefer_cache`, a cached copy is not checked."""
        import huggingface_hub

        cached = huggingface_hub.try_to_load_from_cache(self._repository, name, revision=self._revision)
        if isinstance(cached, str) and (prefer_cache or not self._listing):
            return Path(cached)
        if self._unreachable and not self._is_busy:
            raise self._explain(self._unreachable)
        try:
            with _without_telemetry():
                return Path(huggingface_hub.hf_hub_download(self._repository, name, revision=self._revision))
        except huggingface_hub.errors.RemoteEntryNotFoundError:
            raise EnsembleError(f"{self._name} has no file {name} on the hub.") from None
        except Exception as error:  # the classes depend on the hub client's HTTP library
            raise self._explain(error) from None

    @cached_property
    def _listing(self) -> list[str]:
        """The model's files. There are none if the hub is out of reach, or is busy and the cache will do."""
        import huggingface_hub

        if (listing := self._whole_listing()) or not self._is_busy:
            return listing
        config = huggingface_hub.try_to_load_from_cache(self._repository, "config.json", revision=self._revision)
        return [] if isinstance(config, str) and _has_weights(Path(config).parent) else self._probe(_USUAL_FILES)

    @property
    def _is_busy(self) -> bool:
        """Whether the hub was reached but gave no list in time, so that downloads may still work."""
        from huggingface_hub.errors import HfHubHTTPError

        if isinstance(self._unreachable, HfHubHTTPError):
            status = self._unreachable.response.status_code
            return status == 429 or status >= 500
        return type(self._unreachable).__name__ == "ReadTimeout"  # of whichever HTTP library the hub client uses

    def _probe(self, names: Iterable[str]) -> list[str]:
        """Those of the files that the hub has."""
        from huggingface_hub import file_exists

        try:
            with _without_telemetry():
                return [name for name in names if file_exists(self._repository, name, revision=self._revision)]
        except Exception as error:
            raise self._explain(error) from None

    def _whole_listing(self) -> list[str]:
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
        names = [file.rfilename for file in info.siblings or ()]
        return [name for name in names if name.rpartition("/")[0] in ("", _TEMPLATES_FOLDER)]

    def _try_to_complete(self, folder: Path, names: list[str]) -> None:
        """Downloads files that a cached model can do without, if the hub answers at once."""
        from huggingface_hub import get_hf_file_metadata, hf_hub_url

        if missing := [name for name in names if not (folder / name).exists()]:
            with suppress(Exception), _without_telemetry():
                # A download would try again and again, for half a minute or more.
                url = hf_hub_url(self._repository, missing[0], revision=self._revision)
                get_hf_file_metadata(url, timeout=_EXTRAS_PATIENCE_SECONDS)
                self._complete(folder, missing)

    def _complete(self, folder: Path, names: list[str]) -> None:
        if missing := [name for name in names if not (folder / name).exists()]:
            logger.info("downloading from %s: %s", without_commit(self._name), ", ".join(missing))
        for name in missing:
            if self.file(name) != folder / name:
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
