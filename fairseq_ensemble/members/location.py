"""From one entry of `--path` to the files that it names."""

import json
import re
from functools import cached_property
from pathlib import Path
from typing import Any

from ..data.checkpoints import MemberFile
from ..data.tables import read_text
from ..support.errors import EnsembleError
from ..support.hub import HubModel

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(@\S+)?", re.ASCII)
# The demo's members go by names such as built-in/mel.pt, which hold wherever the package is installed.
BUILT_IN_PREFIX, _BUILT_IN_FOLDER = "built-in/", Path(__file__).parents[1] / "demo_data" / "members"


class Location:
    """A member's checkpoint, folder or hub name. Nothing is opened or fetched until a kind of member asks."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.path = Path(name)
        if name.startswith(BUILT_IN_PREFIX) and not self.path.exists():
            self.path = _BUILT_IN_FOLDER / name.removeprefix(BUILT_IN_PREFIX)
        repository, _, revision = name.partition("@")
        self.hub = HubModel(repository, revision or None) if self.is_hub_name(name) and not self.path.exists() else None

    @staticmethod
    def is_hub_name(name: str) -> bool:
        """Whether a name has the form `owner/model` or `owner/model@revision`, and is not a checkpoint's."""
        return not name.endswith(".pt") and bool(_HUB_NAME.fullmatch(name))

    @cached_property
    def folder(self) -> Path | None:
        """A model folder. For a hub name it is in the cache, and may not hold the weights yet."""
        if self.hub is not None:
            return self.hub.folder
        return self.path if self.path.is_dir() else None

    @property
    def revision(self) -> str:
        """The hub's commit, or nothing for local files."""
        return "" if self.hub is None else self.hub.folder.name

    @property
    def pinned_name(self) -> str:
        """The name, with its commit if it is on the hub."""
        return f"{self.name.partition('@')[0]}@{self.revision}" if self.revision else self.name

    @cached_property
    def config(self) -> dict[str, Any]:
        """A Hugging Face model's config.json. It is empty for anything else."""
        if self.folder is None or not (path := self.folder / "config.json").is_file():
            return {}
        try:
            return dict(json.loads(read_text(path)))
        except (json.JSONDecodeError, TypeError) as error:
            raise EnsembleError(f"{path} is not a model's config: {error}.") from None

    @cached_property
    def checkpoint(self) -> MemberFile | None:
        """A fairseq checkpoint, which is what anything but a folder or a hub name must be."""
        return None if self.hub is not None or self.path.is_dir() else MemberFile(self.path)
