"""The options of an ensemble: the keywords of `Ensemble.load`, named as `fairseq-generate`'s flags are."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ..support.arguments import as_flag, split_paths
from ..support.errors import EnsembleError
from ..support.naming import files_of_member, names_function, split_view
from .declaration import (
    ANYTHING,
    FILE,
    FILE_LISTS,
    FILES_OR_FUNCTIONS,
    FOLDERS,
    MODEL,
    MODELS,
    NAME,
    NAMES,
    NUMBER,
    NUMBERS,
    PAIRS,
    RULE,
    SWITCH,
    TERMS,
    WHOLE,
    OptionSet,
    option,
)

if TYPE_CHECKING:
    from ..combiners import Combiner
    from ..selection import Selector

GENERATE, TRAIN, TEACHERS = "fairseq-generate", "fairseq-train", "fairseq-train --teachers"
_SUBCOMMANDS = frozenset(
    {"transcribe", "translate", "label", "decode", "compare", "fit", "boost", "explain", "align", "adapt"}
)
_ALL = _SUBCOMMANDS | {GENERATE}
_SPEECH, _TEXT = _ALL - {"translate"}, _ALL - {"transcribe", "align", "adapt"}
_WITH_REFERENCES = _ALL - {"transcribe", "translate", "label", "explain", "align", "adapt"}
_WITH_A_COMBINER = _ALL - {"compare", "boost"}

_member = partial(option, group="members")
_combining = partial(option, group="combiner and selector", stored=True)
_search = partial(option, group="search", stored=True)
_fairseq_search = partial(_search, borrowed_from="generation")
_text = partial(option, group="languages and text", stored=True)
_run = partial(option, group="speed and memory")
_other_search = partial(option, commands={GENERATE}, group="other searches", borrowed_from="generation")
_fairseq_task = partial(
    option, commands={GENERATE, TEACHERS}, group="binarised text", reads="text", borrowed_from="task"
)

_TIED_TO_MEMBERS = ("combiner_weights", "combiner_state", "selector_state", "member_tokenizers", "word_confidence")
_NEED_BEAM_SEARCH = ("selector", "selector_state")
_CONSENSUS_ONLY = ("on_demand", "doubt", "expected_language")
# The searches' options that consensus search also reads. It refuses the others, and a selector.
_FOR_ANY_SEARCH = (
    "search",
    "nbest",
    "temperature",
    "lm_weight",
    "word_bonus",
    "seed",
    "no_beamable_mm",
    "retain_dropout",
    "retain_dropout_modules",
)


# fmt: off
@dataclass(frozen=True)
class Options(OptionSet):
    """All the settings of an ensemble."""

    members: tuple[str, ...] = _member(
        MODELS, (), "checkpoints, hub names and model folders, or views such as a.pt[speed=0.9]", _ALL,
        flags=("--path",), stored=True, displaces=(*_TIED_TO_MEMBERS, *_CONSENSUS_ONLY), borrowed_from="common_eval")
    ensemble: str | None = _member(
        FILE, None, "english, english-best, multilingual, demo or a file; other flags override it", _ALL)
    data: str | None = _member(
        FOLDERS, None, "the data folder, or for text one for each member; other commands take it as DATA",
        {"transcribe", "translate", "label", "explain", "align", "adapt", GENERATE}, stored=True, borrowed_from="task")
    config_yaml: str = _member(
        NAME, "config.yaml", "the config file in the data folder",
        _SPEECH | {TRAIN, TEACHERS}, stored=True, reads="speech")
    gen_subset: str = _member(
        NAME, "test", "the subset to decode", {"decode", "explain", GENERATE}, borrowed_from="dataset")
    member_tokenizers: tuple[str, ...] = _member(
        FILE_LISTS, (), "files for each member that must follow and holds no tokenizer", _ALL, stored=True)
    joint_ctc_weight: float | None = _member(
        NUMBER, None, "the CTC head's share in each member (default: as stored in training)", _SPEECH | {TRAIN},
        stored=True, at_least=0, at_most=1)
    lm_path: str | None = _member(
        MODEL, None, "a language model, added at each step or dispute", _ALL, stored=True, borrowed_from="generation")
    propose: tuple[str | Callable, ...] = _member(
        FILES_OR_FUNCTIONS, (), "another system's transcripts, or my.py:function, for the members to judge; repeatable",
        _SPEECH - {"align", "boost", "adapt"}, reads="speech", repeats=True)
    checkpoint_suffix: str = _member(
        NAME, "", "put before each checkpoint's .pt", {GENERATE}, borrowed_from="checkpoint")
    trust_checkpoints: bool = _member(
        SWITCH, False, "allow members that need pickled or remote code, which can do anything",
        _ALL | {"average"})

    combiner: "str | Combiner | None" = _combining(
        RULE, None, "a registered name, or module:Class (default: average, for members with the same tokens)",
        _WITH_A_COMBINER | {TEACHERS}, displaces=("combiner_weights", "combiner_state", "combiner_options"))
    combiner_weights: tuple[float, ...] | None = _combining(
        NUMBERS, None, "one weight for each member; a member of weight 0 is not run", _WITH_A_COMBINER | {TEACHERS},
        displaces=("combiner_state", "word_confidence"))
    combiner_state: str | None = _combining(
        FILE, None, "what `fairseq-ensemble fit` wrote", _WITH_A_COMBINER | {TEACHERS},
        displaces=("combiner", "combiner_weights", "combiner_options"))
    combiner_options: Mapping[str, object] | None = _combining(
        PAIRS, None, "the combiner's options, which `fairseq-ensemble combiners` lists", _WITH_A_COMBINER | {TEACHERS})
    selector: "str | Selector | None" = _combining(
        RULE, None, "choose among finished hypotheses: rescore, mbr, rover, module:Class or none", _WITH_A_COMBINER,
        displaces=("selector_state", "selector_options"))
    selector_state: str | None = _combining(
        FILE, None, "what `fairseq-ensemble fit --selector` wrote", _WITH_A_COMBINER,
        displaces=("selector", "selector_options"))
    selector_options: Mapping[str, object] | None = _combining(PAIRS, None, "the selector's options", _WITH_A_COMBINER)
    word_confidence: tuple[float, ...] | None = _combining(
        NUMBERS, None, "the coefficients of the calibrated confidence, as `fit` wrote them", {"transcribe"})

    search: str | None = _search(
        NAME, None, "by default consensus for speech members with different tokens and no combiner, and else beam",
        _ALL - {"translate"}, choices=("beam", "consensus"))
    on_demand: tuple[str, ...] = _search(
        MODELS, (), "members that consensus search asks only where the others disagree or garble a number", _SPEECH,
        reads="speech")
    doubt: float = _search(
        NUMBER, 0.25, "the share of a chunk's words in dispute from which they are asked", _SPEECH,
        reads="speech", at_least=0, at_most=1)
    expected_language: str | None = _search(
        NAME, None, "the speech's language, unless a member on demand and another one both find otherwise", _SPEECH,
        reads="speech")
    beam: int = _fairseq_search(WHOLE, 5, "the beam's size", _ALL, at_least=1)
    beam_stop: str | None = _search(
        NAME, None, "when beam search ends, by default as suits the members", _ALL, choices=("stock", "leading",
        "exact"))
    nbest: int | None = _fairseq_search(
        WHOLE, None, "list this many texts, with each member's score", {"transcribe", "translate", "decode", GENERATE},
        stored=False, at_least=1)
    candidates: int | None = _search(
        WHOLE, None, "how many of the leader's next tokens a follower scores (default: 12)", _ALL, at_least=1)
    lenpen: float = _fairseq_search(NUMBER, 1.0, "a score is divided by the length to this power", _ALL)
    unkpen: float = _fairseq_search(NUMBER, 0.0, "taken from the score of <unk>", _ALL)
    temperature: float = _fairseq_search(NUMBER, 1.0, "above 1 flattens each member's distribution", _ALL, above=0)
    lm_weight: float = _fairseq_search(NUMBER, 0.0, "the language model's weight", _ALL)
    word_bonus: float = _search(NUMBER, 0.0, "added for each word, as a language model favours short texts", _ALL)
    no_repeat_ngram_size: int = _fairseq_search(WHOLE, 0, "forbid a repeat of this many tokens", _ALL, at_least=0)
    prefix_size: int = _fairseq_search(
        WHOLE, 0, "start each output with this many tokens of its reference", _WITH_REFERENCES, at_least=0)
    min_len: int = _fairseq_search(WHOLE, 1, "the fewest tokens in an output", _ALL)
    max_len_a: float = _fairseq_search(NUMBER, 0.0, "the most tokens for each frame or source token", _ALL, at_least=0)
    max_len_b: int = _fairseq_search(
        WHOLE, 200, "the most tokens beyond those; with neither flag, long inputs get more", _ALL, at_least=0)

    language: str | None = _text(NAME, None, "of the speech (default: detected)", _SPEECH, reads="speech")
    terms: str | tuple[str, ...] | None = _text(
        TERMS, None, "names and terms to listen for, one a line",
        {"transcribe", "label", "decode", "explain", GENERATE}, reads="speech", stored=False)
    task_prompt: str = _text(
        NAME, "transcribe", "with translate, members that can do so write the speech in English", _SPEECH,
        reads="speech", choices=("transcribe", "translate"))
    source_lang: str | None = _text(
        NAME, None, "the source's language", _TEXT | {TEACHERS},
        flags=("-s", "--source-lang"), reads="text", borrowed_from="task")
    target_lang: str | None = _text(
        NAME, None, "the output's language", _TEXT | {TEACHERS},
        flags=("-t", "--target-lang"), reads="text", borrowed_from="task")
    source_prefix: str | None = _text(
        NAME, None, "put before each source (default: the member's own for the languages)", _TEXT, reads="text")
    post_process: str | None = _text(
        NAME, None, "join subwords, as in sentencepiece or subword_nmt", _TEXT, borrowed_from="common_eval")
    normalizer: str = _text(
        NAME, "none", "applied to texts before they are compared", _ALL, choices=("none", "basic", "english"))
    equivalents: str | None = _text(
        FILE, None, "spellings that count as the same, a group on each line, as in okay,OK", _ALL)
    bleu_tokenizer: str | None = _text(
        NAME, None, "sacreBLEU's, such as 13a or zh (default: by the language)", {"decode", "compare", "fit", GENERATE})

    precision: str | None = _run(
        NAME, None, "the members' arithmetic, by default the first of", _ALL | {TEACHERS},
        stored=True, choices=("float32", "bfloat16", "int8", "auto"))
    padding_stride: int | None = _run(
        WHOLE, None, "one position of Whisper's padding stands for this many (default: 1, or 8 in int8 up to small)",
        _SPEECH, stored=True, reads="speech", at_least=1)
    fp16: bool = _run(
        SWITCH, False, "run the members at half precision", _ALL - {"adapt"}, displaces=("precision",),
        borrowed_from="common")
    cpu: bool = _run(SWITCH, False, "do not use a GPU", _SUBCOMMANDS)
    member_devices: str | list[str] | None = _run(
        NAMES, None, "spread the members over devices, as in cuda:0,cuda:1 or mps", _SUBCOMMANDS)
    engine: str = _run(
        NAME, "auto", "how the members are run", _ALL | {TEACHERS}, choices=("auto", "stacked", "generic"))
    cuda_graphs: bool = _run(SWITCH, False, "replay the stacked engine's steps as CUDA graphs (experimental)", _ALL)
    max_tokens: int | None = _run(WHOLE, None, "the most frames or tokens in a batch", _SUBCOMMANDS, at_least=1)
    batch_size: int | None = _run(WHOLE, None, "the most sentences in a batch", _SUBCOMMANDS, at_least=1)
    max_source_positions: int | None = _run(
        WHOLE, None, "the longest input (default: 6000 frames, or 1024 tokens)", _ALL,
        stored=True, at_least=1, borrowed_from="task")
    max_target_positions: int = _run(
        WHOLE, 1024, "the longest reference, in tokens",
        _WITH_REFERENCES, stored=True, at_least=1, borrowed_from="task")

    sampling: bool = _other_search(SWITCH, False, "sample, in place of beam search")
    sampling_topk: int = _other_search(WHOLE, -1, "sample from this many tokens")
    sampling_topp: float = _other_search(NUMBER, -1.0, "sample from tokens with this much probability")
    seed: int | None = _other_search(WHOLE, None, "for sampling", borrowed_from="common")
    diverse_beam_groups: int = _other_search(WHOLE, -1, "diverse beam search, with this many groups")
    diverse_beam_strength: float = _other_search(NUMBER, 0.5, "its penalty")
    diversity_rate: float = _other_search(NUMBER, -1.0, "diverse siblings search, with this penalty")
    match_source_len: bool = _other_search(SWITCH, False, "outputs are as long as their binarised sources")
    unnormalized: bool = _other_search(SWITCH, False, "do not divide scores by length")
    constraints: str | None = _other_search(ANYTHING, None, "fairseq-interactive reads words that must be written")
    print_alignment: str | None = _other_search(ANYTHING, None, "print where the members attend")
    score_reference: bool = _other_search(SWITCH, False, "score the references, in place of a search")
    no_beamable_mm: bool = _other_search(SWITCH, False, "as in fairseq")
    retain_dropout: bool = _other_search(SWITCH, False, "keep dropout on in fairseq's members")
    retain_dropout_modules: object = _other_search(ANYTHING, None, "only in these modules")

    dataset_impl: str | None = _fairseq_task(
        ANYTHING, None, "the format that fairseq-preprocess wrote", commands={GENERATE})
    left_pad_source: bool = _fairseq_task(SWITCH, True, "pad sources on the left")
    truncate_source: bool = _fairseq_task(SWITCH, False, "cut sources that are too long", commands={GENERATE})
    # fmt: on

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.precision and self.fp16:
            raise EnsembleError(f"--fp16 and --precision {self.precision} contradict each other. Give one.")
        if self.precision == "int8" and self.cuda_graphs:
            raise EnsembleError("--precision int8 is for the CPU, and --cuda-graphs for a GPU. Give one.")
        if self.cuda_graphs and self.engine == "generic":
            raise EnsembleError("--cuda-graphs belongs to the stacked engine. Leave out --engine generic.")
        if len(strategies := self.strategies) > 1:
            raise EnsembleError(f"{' and '.join(strategies)} are different searches. Give one.")
        if not self.sampling and (self.sampling_topk >= 0 or self.sampling_topp >= 0):
            raise EnsembleError("--sampling-topk and --sampling-topp need --sampling.")
        if self.diverse_beam_groups > 0 and self.beam % self.diverse_beam_groups:
            raise EnsembleError(f"--beam {self.beam} must be a multiple of --diverse-beam-groups.")
        if self.beam_stop not in (None, "stock") and (strategies or self.print_alignment):
            flag = strategies[0] if strategies else "--print-alignment"
            raise EnsembleError(f"--beam-stop {self.beam_stop} is for plain beam search, and {flag} uses fairseq's.")

    @property
    def strategies(self) -> list[str]:
        """The flags that ask for something other than plain beam search."""
        asked = {
            "sampling": self.sampling,
            "diverse_beam_groups": self.diverse_beam_groups > 0,
            "match_source_len": self.match_source_len,
            "diversity_rate": self.diversity_rate > -1,
            "constraints": self.constraints,
        }
        return [as_flag(name) for name, is_asked in asked.items() if is_asked]

    @property
    def beam_flags(self) -> list[str]:
        """The flags that were given and have a meaning only in beam search."""
        declared, others = self.declared(), (*_FOR_ANY_SEARCH, *_CONSENSUS_ONLY)
        names = [name for name in self.given_values() if "search" in declared[name].group and name not in others]
        names += [name for name in _NEED_BEAM_SEARCH if getattr(self, name) not in (None, "none")]
        return [declared[name].flag for name in names]

    def require_suitable_for_consensus(self, reads: str, has_selector: bool = False) -> None:
        """Refuses what consensus search cannot do."""
        if reads != "speech":
            raise EnsembleError("Consensus search aligns drafts of the same speech, and these members read text.")
        if flags := [*self.beam_flags, *(["A selector"] if has_selector else [])]:
            raise EnsembleError(f"{flags[0]} would have no effect on consensus search. Give --search beam with it.")

    def is_on_demand(self, member: str) -> bool:
        """Whether `on_demand` names a member, with or without its revision."""
        model, view = split_view(member)
        return any(name in (member, model.rpartition("@")[0] + view) for name in self.on_demand)

    def length_penalty(self, length: int) -> float:
        """What the total score of this many tokens is divided by."""
        return 1.0 if self.unnormalized else length**self.lenpen

    def with_search(self, values: Mapping[str, object]) -> "Options":
        """A copy with other settings for the search. Those that act as the members load are refused."""
        searching = {name for name, declared in self.declared().items() if "search" in declared.group}
        searching -= {"search", *_CONSENSUS_ONLY}
        if others := [name for name in values if name not in searching]:
            raise EnsembleError(f"'{others[0]}' is not a flag that can be used here: it would have no effect.")
        return self.overridden(values)

    @property
    def folders(self) -> list[str]:
        """The data folders: one, whose name may hold a colon, or one for each member."""
        return [self.data] if self.data and Path(self.data).is_dir() else split_paths(self.data)

    @property
    def has_combiner_from_file(self) -> bool:
        """Whether there is an ensemble file, and its combiner has weights or a fitted state."""
        return bool(self.ensemble and (self.combiner_weights or self.combiner_state))

    @property
    def named_files(self) -> list[str]:
        """The files and model folders that the options name."""
        named = [self.ensemble, self.lm_path, self.combiner_state, self.selector_state, self.equivalents]
        named += [file for member in (*self.members, *self.on_demand) for file in files_of_member(member)]
        named += [self.terms] if isinstance(self.terms, str) else []
        named += [file for entry in self.member_tokenizers for file in entry.split(",")]
        proposed = [entry for entry in self.propose if isinstance(entry, str)]  # [FORMAT:]FILE[:COLUMN], or a function
        named += [path for entry in proposed for path in (entry, *entry.split(":")) if os.path.lexists(path)]
        classes = [names for names in (self.combiner, self.selector) if isinstance(names, str)]
        named += [name.rpartition(":")[0] for names in classes for name in names.split(",")]  # file.py:Class
        return list(filter(None, named))

    @property
    def flags_beside_file(self) -> list[str]:
        """What must be typed beside an ensemble file of these options: what it cannot hold, and trust in its code."""
        rules = {"--combiner": self.combiner, "--selector": self.selector}
        words = [word for flag, rule in rules.items() if isinstance(rule, str) and ":" in rule for word in (flag, rule)]
        words += [word for entry in self.propose if isinstance(entry, str) for word in ("--propose", entry)]
        return [*words, "--trust-checkpoints"] if any(map(names_function, self.members)) else words

    def for_member(self, position: int) -> "Options":
        """The options with only this member's data folder and source language."""
        folders, languages = self.folders, split_paths(self.source_lang)
        for flag, noun, entries in (("DATA", "folders", folders), ("--source-lang", "languages", languages)):
            if len(entries) > 1 and not len(entries) == len(self.members) == len(folders):
                raise EnsembleError(
                    f"{flag} names {len(entries)} {noun}, for {len(self.members)} members. Give one for all, "
                    "or one for each member with a folder for each."
                )
        data = folders[position] if len(folders) > 1 else self.data
        return replace(self, data=data, source_lang=languages[position] if len(languages) > 1 else self.source_lang)

    def require_suitable_for(self, reads: str) -> None:
        """Refuses an option of speech for members that read text, and the other way round."""
        for name, declared in self.declared().items():
            if declared.reads not in (None, reads) and getattr(self, name) != declared.default:
                raise EnsembleError(f"{declared.flag} is not a flag that can be used here, for {reads}.")
