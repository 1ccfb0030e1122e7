"""`--lm-path` takes the LM's dictionary from DATA/dict.txt, which most data folders lack, and never checks it."""

from pathlib import Path
from typing import Any

from fairseq.tasks.language_modeling import LanguageModelingTask

from ..data.checkpoints import MemberFile
from ..data.vocabulary import as_dictionary, read_symbols
from ..errors import EnsembleError

_stock_setup_dictionary = LanguageModelingTask.setup_dictionary.__func__


def lend_dictionary(lm_path: Path, symbols: list[str]) -> None:
    """Build the next language model over the ensemble's tokens. Refuse one that is known to have others."""
    lm = MemberFile(lm_path)
    lm.token_order(symbols)
    trained_with = Path(str(lm.task_config.get("data"))) / "dict.txt"
    if trained_with.is_file() and read_symbols(trained_with) != symbols:
        raise EnsembleError(
            f"The language model {lm_path} was trained with {trained_with}, which is not the members' dictionary. "
            "Binarise its text with --srcdict set to their dictionary."
        )

    def setup_dictionary_once(cls: type, args: Any, **_: Any) -> tuple[Any, Any]:
        LanguageModelingTask.setup_dictionary = classmethod(_stock_setup_dictionary)
        return (as_dictionary(symbols),) * 2

    LanguageModelingTask.setup_dictionary = classmethod(setup_dictionary_once)
