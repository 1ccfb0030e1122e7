"""Which member `adapt` trains, and the settings of the ensemble that it writes."""

from pathlib import Path
from statistics import fmean
from typing import Any

from ..combiners.specialist import Specialist
from ..data.manifest import Utterance
from ..engine.corpora import Speech
from ..engine.engine import Engine
from ..engine.results import System
from ..members import adapters
from ..members.member import Adaptable, MemberSpec
from ..options import Options
from ..search.consensus.drafting import draft_words
from ..search.words import nats_per_letter
from ..support.errors import EnsembleError
from ..support.hub import without_commit
from ..support.naming import name_members

_HALFWAY_SHARE = 2 / 3  # of the original's mean doubt. Chosen on dev data
_KINDS = "`adapt` trains Hugging Face CTC models, transducers and Whispers that have no adapter yet"


def choose_member(engine: Engine, wanted: str | None) -> int:
    """The position of the member that `wanted` is a part of the name of, or else of the best one to adapt.

    That is one that always runs, with CTC if there is one, since that trains fastest, and with the most weight.
    """
    specs, options = engine.spec.members, engine.options
    if engine.corpus.reads != "speech":
        raise EnsembleError("`adapt` is for speech, and these members read text.")
    if any(spec.view.adapter for spec in specs):
        raise EnsembleError("This ensemble is adapted already. Adapt the original again, on all of your speech.")
    if options.propose:
        raise EnsembleError("An adapted ensemble cannot hold an outside system. Load it without `propose`.")
    if not all(isinstance(rule, str | None) for rule in (options.combiner, options.selector)):
        raise EnsembleError("An ensemble file names its combiner and selector, so give their names, not built ones.")
    names = name_members([spec.name for spec in specs])
    named = [
        index for index, spec in enumerate(specs) if wanted in (names[index], spec.name, without_commit(spec.name))
    ]
    named = named or [index for index, spec in enumerate(specs) if (wanted or "").lower() in names[index].lower()]
    if not named or (wanted and len({specs[index].location for index in named}) > 1):
        raise EnsembleError(f"--member is '{wanted}', and must name just one of: {', '.join(names)}.")
    able = [index for index in named if _can_be_adapted(specs[index])]
    if not able:
        raise EnsembleError(f"{', '.join(names[index] for index in named)} cannot be adapted. {_KINDS}.")
    if not (plain := [index for index in able if not specs[index].view.key]):
        raise EnsembleError(f"{names[able[0]]} is a view. Add the model itself to the ensemble, to have it adapted.")
    weights = _weights_of(engine)
    return min(
        plain, key=lambda index: (options.is_on_demand(specs[index].name), specs[index].has_decoder, -weights[index])
    )


def _can_be_adapted(spec: MemberSpec) -> bool:
    return isinstance(spec, Adaptable) and not Path(spec.location.folder or "", adapters.CONFIG).exists()


def original_settings(engine: Engine) -> dict[str, Any]:
    """The ensemble's own, with its members pinned to their revisions."""
    settings = engine.options.given_values() | {"members": [spec.pinned_name for spec in engine.spec.members]}
    needs_data = any(spec.tokenizer is None for spec in engine.spec.members)
    return {name: value for name, value in settings.items() if name != "ensemble" and (name != "data" or needs_data)}


def halfway_doubt_for(engine: Engine, position: int, utterances: list[Utterance]) -> float:
    """That option of `specialist`, so that the adapted member gives way where the original is surer than on these."""
    assert isinstance(engine.corpus, Speech)
    setup, dataset = engine.setup(System(members=[position])), engine.corpus.dataset_of_files(utterances, "training")
    batches = engine.batches(dataset, shared=True, positions=[position])
    drafts = (draft for batch in batches for draft in draft_words(batch.encoded, setup, position))
    doubt = fmean(engine.ranks.gather(list(map(nats_per_letter, drafts))))
    return round(max(Specialist.Config.halfway_doubt, _HALFWAY_SHARE * doubt), 3)


def settings_with_adapter(
    engine: Engine, position: int, halfway_doubt: float, folder: Path, share: float
) -> dict[str, Any]:
    """Those of the ensemble with the adapted member last, which has this share of the weight.

    It decodes by consensus, under the rule `specialist`. What belongs to another search or rule is left out.
    """
    settings, spec, weights = original_settings(engine), engine.spec, _weights_of(engine)
    unsuitable = {name for name, declared in Options.declared().items() if declared.flag in engine.options.beam_flags}
    unsuitable |= {name for name in settings if name.startswith(("combiner", "selector"))}
    unsuitable |= set() if spec.search == "consensus" else {"word_confidence"}
    settings = {name: value for name, value in settings.items() if name not in unsuitable}
    settings["members"].append(f"{spec.members[position].pinned_name}[adapter={folder.resolve()}]")
    if engine.options.member_tokenizers:
        settings["member_tokenizers"] = [*engine.options.member_tokenizers, ""]
    shares = [*((1 - share) * weight / sum(weights) for weight in weights), share]
    # The original must run wherever the adapted member does, since its doubt weighs them both.
    others = [other.name for other in spec.members if other is not spec.members[position]]
    if not (on_demand := list(filter(engine.options.is_on_demand, others))):
        settings |= dict.fromkeys(("doubt", "expected_language"))
    if engine.options.is_on_demand(spec.members[position].name):
        settings["on_demand"] = on_demand or None
    rule = {"combiner": "specialist", "combiner_weights": shares, "combiner_options": {"halfway_doubt": halfway_doubt}}
    return settings | {"search": "consensus"} | rule


def _weights_of(engine: Engine) -> list[float]:
    weights = engine.setup(System(engine.spec.combiner)).given_weights
    return [1.0] * len(engine.members) if weights is None else weights.clamp_min(0).tolist()
