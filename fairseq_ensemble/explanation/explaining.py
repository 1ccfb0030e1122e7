"""Decoding one input so that its decisions are kept."""

from difflib import get_close_matches

from ..engine import inputs
from ..engine.decoding import decode_results
from ..engine.engine import Engine
from ..engine.results import Result, System
from ..errors import EnsembleError
from ..options import TranscribeOptions
from ..transcription.transcriber import Transcriber
from .explanation import Explanation
from .marking import marked


def explain(
    engine: Engine,
    system: System,
    source: object,
    row_id: str | None,
    reference: str | None,
    sample_rate: int | None,
    options: TranscribeOptions,
) -> Explanation:
    """Decodes as `transcribe`, `translate` or `decode` would."""
    if (source is None) == (row_id is None):
        raise EnsembleError("Give either a recording or a sentence, or a row's id.")
    is_recording = row_id is None and engine.corpus.reads == "speech"
    if options.given and not is_recording:
        flag = options.declared()[min(options.given)].flag
        raise EnsembleError(f"{flag} is for a recording, and would have no effect on a sentence or a row.")
    if row_id is not None:
        result, stored = _decode_row(engine, system, row_id)
        reference = stored or None if reference is None else reference
    elif is_recording:
        transcriber = Transcriber(engine, system, options.overridden({"explain": True, "words": False}))
        ((_, result),) = transcriber.run([source], sample_rate, None)  # type: ignore[list-item]
    else:
        lines = inputs.named_lines(engine.corpus, [source])
        (result,) = inputs.translate_lines(engine, system, lines, words=False, explain=True)
    passages = result.passages if reference is None else marked(result.passages, reference, engine.spec.normalize)
    return Explanation(tuple(engine.rule(system).names), result.text, tuple(passages), reference)


def _decode_row(engine: Engine, system: System, row_id: str) -> tuple[Result, str]:
    """A row's result, and its reference."""
    if not engine.options.data:
        raise EnsembleError("An id names a row of a data folder. Give that as --data.")
    dataset = engine.subset(subset := engine.options.gen_subset)
    ids, references = engine.corpus.references(dataset)
    if row_id not in ids:
        nearest = "".join(f" The nearest is '{name}'." for name in get_close_matches(row_id, ids, n=1, cutoff=0))
        raise EnsembleError(f"The subset '{subset}' has no row '{row_id}'.{nearest}")
    row = sorted(dataset.ordered_indices().tolist())[ids.index(row_id)]
    (result,) = decode_results(engine, system, dataset, words=False, explain=True, only=row)
    return result, references[ids.index(row_id)]
