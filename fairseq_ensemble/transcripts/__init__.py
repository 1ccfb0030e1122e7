"""Reading any system's transcripts, and comparing systems by them. Nothing here imports torch or fairseq."""

from collections.abc import Sequence
from pathlib import Path

from ..analysis.comparison import Comparison
from ..support.arguments import checks_arguments
from ..support.paths import PathLike
from .options import FileOptions, as_list

__all__ = ["compare_files"]


@checks_arguments
def compare_files(
    references: PathLike | Sequence[PathLike],
    hypotheses: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    force: bool = False,
    **options: object,
) -> Comparison:
    """Score and compare systems by their files, and write the report. `options` are `compare`'s flags."""
    from .comparing import FileComparison  # matplotlib is slow to import, and `align` only reads

    given = FileOptions.checked(as_list(references), as_list(hypotheses), options)
    return FileComparison(given, Path(output), force).finish()
