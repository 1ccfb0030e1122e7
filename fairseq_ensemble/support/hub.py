"""Models on the Hugging Face hub. huggingface_hub downloads and caches; this picks the files and explains errors."""

import json
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from .errors import EnsembleError

logger = logging.getLogger(__name__)

CONFIG, CARD = "config.json", "README.md"
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
_SETTINGS = re.compile(r"[^/]+\.((?<!index\.)json|txt|model|spm|tiktoken|jinja)|additional_chat_templates/[^/]+")
# These are asked for by name, because the hub limits listings apart from downloads, and some mirrors have none.
_USUAL_SETTINGS = (
    *(f"{part}_config.json" for part in ("adapter", "generation", "preprocessor", "processor", "tokenizer")),
    *("tokenizer.json", "vocab.json", "target_vocab.json", "vocab.txt", "merges.txt", "normalizer.json"),
    *("added_tokens.json", "special_tokens_map.json", "chat_template.json", "chat_template.jinja"),
    *("spiece.model", "sentencepiece.bpe.model", "tokenizer.model", "source.spm", "target.spm"),
)
_COMMIT = re.compile(r"[0-9a-f]{40}")
_PASSWORD = re.compile(r"(?<=://)[^/\s]*@")  # which a mirror's address may hold
# The first two log every request, and the third what it finds amiss in a model's card.
_NOISY_LOGGERS = ("httpx", "httpx2", "huggingface_hub.repocard_data")
_LOGGER_OF_RETRIES = "huggingface_hub.utils._http"


def without_commit(name: str) -> str:
    """A member's name without its pinned commit, for the log. At debug level the commit stays."""
    return name if logger.isEnabledFor(logging.DEBUG) else re.sub(rf"@{_COMMIT.pattern}(?=\[|$)", "", name)


def weight_files(folder: Path, fetch: Callable[[str], object] = lambda name: None) -> list[str]:
    """The files that transformers takes a model's weights from: one, or the shards that its index names.

    `fetch` is given each name that may hold them, until one is in the folder.
    """
    try:
        named = json.loads((folder / CONFIG).read_bytes()).get("transformers_weights")
        for name in [_checked_relative(named)] if named else _WEIGHTS:
            fetch(name)
            if (folder / name).is_file():
                is_index = name.endswith(".index.json")
                shards = json.loads((folder / name).read_bytes())["weight_map"].values() if is_index else [name]
                return sorted(set(map(_checked_relative, shards)))
    except EnsembleError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise EnsembleError(f"The config or the index of weights in {folder} is damaged: {error}.") from None
    return []


def _checked_relative(name: str) -> str:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise ValueError("it names a file outside its folder")
    return name


def _has_weights(folder: Path) -> bool:
    names = weight_files(folder)
    return bool(names) and all((folder / name).is_file() for name in names)


class HubModel:
    """A model's files on the hub, fetched on demand. Where the hub is out of reach, the cache serves."""

    def __init__(self, repository: str, revision: str | None = None) -> None:
        self._repository, self._revision = repository, revision
        self._name = f"{repository}@{revision}" if revision else repository

    @cached_property
    def folder(self) -> Path:
        """The cached snapshot, with everything but the weights. Its name is the commit."""
        if (config := self.file(CONFIG)) is None:
            raise EnsembleError(f"{self._name} is on the hub, but has no {CONFIG}: it is not a transformers model.")
        # The card is fetched last, and transformers never fetches it. So it marks a snapshot that has all its settings.
        is_cached = _has_weights(config.parent)
        if not is_cached or (not self.has_asked_for(CARD) and self._listing):
            logger.info("downloading from %s", without_commit(self._name))
            for name in dict.fromkeys([*filter(_SETTINGS.fullmatch, self._listing), *_USUAL_SETTINGS]):
                self.file(name)
            with suppress(EnsembleError):  # a model works without it, and `has_asked_for` tells whether it came
                self.file(CARD)
        return config.parent

    def fetch_weights(self) -> None:
        """Downloads the weights into `folder`, unless they are there."""
        if not _has_weights(self.folder):
            for name in weight_files(self.folder, self.file):
                self.file(name)
        if self._cached(CONFIG, self._revision) != str(self.folder / CONFIG):
            # This moves the cache's branch to the new commit. Until now, a run offline would find the earlier one.
            with self._hub_request():
                self._download(CONFIG, self._revision)

    def fetch_first(self, names: Sequence[str]) -> None:
        """Downloads into `folder` the first of these files that the model has, unless one is there."""
        if not any((self.folder / name).exists() for name in names):
            for name in names:
                if self.file(name):
                    return

    def fetch_code(self) -> None:
        """Downloads the model's Python files into `folder`, if its settings name any."""
        if any(b'"auto_map"' in settings.read_bytes() for settings in self.folder.glob("*config.json")):
            for name in self._listing:
                if name.endswith(".py"):
                    self.file(name)

    def file(self, name: str) -> Path | None:
        """The path of one file, downloaded if need be. None if the model has no such file."""
        from huggingface_hub.errors import RemoteEntryNotFoundError

        with self._hub_request():
            if (cached := self._cached(name, self._commit)) is not None:
                return Path(cached) if isinstance(cached, str) else None
            try:
                return self._download(name, self._commit)
            except Exception as error:
                # A mirror's 404 may not say what is missing. Once the config has come, it can only be the file.
                if isinstance(error, RemoteEntryNotFoundError) or (name != CONFIG and _status_of(error) == 404):
                    return None
                raise

    def cached_file(self, name: str) -> Path | None:
        """One file from the cache, without asking the hub whether there is a newer one."""
        cached = self._cached(name, self._revision)
        return Path(cached) if isinstance(cached, str) else None

    def has_asked_for(self, name: str) -> bool:
        """Whether the cache holds a file, or knows that the model has none of that name."""
        return self._cached(name, self._commit) is not None

    @cached_property
    def _commit(self) -> str:
        """The commit that the revision names now, or where the hub is out of reach, that it named last."""
        from huggingface_hub import hf_hub_download

        if self._revision and _COMMIT.fullmatch(self._revision):
            return self._revision
        return hf_hub_download(self._repository, CONFIG, revision=self._revision, dry_run=True).commit_hash

    @cached_property
    def _listing(self) -> list[str]:
        """The model's files. There are none if the hub does not list them."""
        from huggingface_hub import constants, model_info

        with suppress(EnsembleError), self._hub_request():
            listed = model_info(self._repository, revision=self._commit, timeout=constants.HF_HUB_ETAG_TIMEOUT)
            return [file.rfilename for file in listed.siblings or ()]
        return []

    def _cached(self, name: str, revision: str | None) -> object:
        """A path, None if the cache knows nothing of the file, or a marker if the hub has said that there is none."""
        from huggingface_hub import try_to_load_from_cache

        return try_to_load_from_cache(self._repository, name, revision=revision)

    def _download(self, name: str, revision: str | None) -> Path:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(self._repository, name, revision=revision))

    @contextmanager
    def _hub_request(self) -> Iterator[None]:
        """Turns off the client's telemetry, keeps passwords out of its log, and explains its errors."""
        from huggingface_hub import constants

        loggers = list(map(logging.getLogger, _NOISY_LOGGERS))
        levels, was_off = [noisy.level for noisy in loggers], constants.HF_HUB_DISABLE_TELEMETRY
        constants.HF_HUB_DISABLE_TELEMETRY = True
        for noisy in loggers:
            noisy.setLevel(logging.ERROR)
        logging.getLogger(_LOGGER_OF_RETRIES).addFilter(_without_password)
        try:
            yield
        except Exception as error:  # the classes depend on the client's HTTP library
            raise EnsembleError(f"{self._name} {_cause_of(error)}") from None
        finally:
            constants.HF_HUB_DISABLE_TELEMETRY = was_off
            for noisy, level in zip(loggers, levels, strict=True):
                noisy.setLevel(level)


def _without_password(record: logging.LogRecord) -> bool:
    record.msg, record.args = _PASSWORD.sub("", record.getMessage()), None
    return True


def _status_of(error: BaseException) -> int | None:
    """The HTTP status of a failed request. The client reports some as a file that the cache lacks."""
    from huggingface_hub.errors import HfHubHTTPError

    answered = error if isinstance(error, HfHubHTTPError) else error.__cause__
    return answered.response.status_code if isinstance(answered, HfHubHTTPError) else None


def _cause_of(error: BaseException) -> str:
    """What to say of a model that could not be fetched, after its name."""
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    status = _status_of(error)
    reason = _PASSWORD.sub("", " ".join(str(error).split())).rstrip(".") or type(error).__name__
    not_here, log_in = "is not a file or folder here, and", "run `hf auth login` or set HF_TOKEN"
    if isinstance(error, errors.HFValidationError):
        return f"{not_here} cannot be a name on the hub. Check the spelling."
    if isinstance(error, errors.GatedRepoError):
        return f"is gated. Accept its terms on its hub page, then {log_in}."
    if isinstance(error, errors.RevisionNotFoundError):
        return "is on the hub, but has no such revision."
    if isinstance(error, errors.DisabledRepoError):
        return "has been disabled on the hub."
    if status == 401 and "Invalid credentials" in reason:
        return f"cannot be fetched: the hub refuses your token. Unset HF_TOKEN, or {log_in} anew."
    if status in (401, 404):
        return f"{not_here} the hub has no such model. Check the spelling; for a private model, {log_in}."
    if status == 403:
        return f"{not_here} the hub refuses it (403). Check the spelling, and that your token or mirror gives access."
    if status is None and isinstance(error, OSError) and error.errno:
        return f"cannot be saved in the hub's cache: {reason}. Set HF_HOME to a folder that has room."
    return (
        f"is not a file or folder here, is not whole in the cache, and cannot be fetched: {reason}. "
        "A folder that holds the model works without the hub."
    )
