"""CTC members that hear a given text, so that the real searches can be run on worked examples."""

import string
from types import SimpleNamespace

import torch

from fairseq_ensemble import build_combiner
from fairseq_ensemble.data.vocabulary import BLANK, EOS, SPECIAL_SYMBOLS
from fairseq_ensemble.engine.words import rated_words
from fairseq_ensemble.features import Audio
from fairseq_ensemble.members import Letters, Limits, Member
from fairseq_ensemble.members.capabilities import EncodedGroup, capabilities_of
from fairseq_ensemble.members.member import Traits
from fairseq_ensemble.members.token_set import TokenSet
from fairseq_ensemble.members.views import View
from fairseq_ensemble.options import Options
from fairseq_ensemble.search.encoded import Encoded, EncodedPart
from fairseq_ensemble.search.pipeline import decode_batch
from fairseq_ensemble.search.setup import DecodingSetup
from fairseq_ensemble.search.sources import Sources
from fairseq_ensemble.search.words import text_of


def token_set_of(characters):
    return TokenSet(Letters([*SPECIAL_SYMBOLS, "|", *characters]), characters[:3])


CAPITALS = token_set_of(string.ascii_uppercase + "'")
CASED = token_set_of(string.ascii_letters + string.digits + ".,'?$%-")
SYMBOLS = token_set_of(string.ascii_letters + string.digits + ".,'?$%-:@&#+/()")
JAPANESE = token_set_of("はいそうです。" + string.ascii_letters)
SILENCE = Audio(torch.zeros(16_000), 16_000)


class Hears(EncodedGroup):
    """Each letter has a frame, with this probability, and then a blank. `languages` are those that it knows."""

    def __init__(self, text, token_set=CASED, probability=0.99, languages=None):
        self.token_set, self.languages = token_set, languages
        tokens = [frame for token in token_set.encode(text) for frame in (token, BLANK)]
        self.probs = torch.full((len(tokens) + 1, len(token_set.symbols)), (1 - probability) / len(token_set.symbols))
        self.probs[range(len(tokens)), tokens] = probability
        self.probs[:, EOS] = 0
        self.probs[-1] = torch.eye(len(token_set.symbols))[EOS]

    def ctc_probs(self):
        return self.probs[None, None], torch.tensor([len(self.probs)])

    def member(self, name):
        spec = SimpleNamespace(name=name, has_decoder=False, has_ctc_head=True, reads="speech", word_break=None)
        spec.options, spec.limits, spec.traits, spec.view = Options(), Limits(), Traits(), View()
        spec.knows = lambda language: None in (language, self.languages) or language in self.languages
        return Member(spec, torch.nn.Linear(1, 1), self.token_set, ctc_weight=1.0)


def scripted(*outputs, language=None, search="consensus", models=(), combiner=None, **setup):
    """One recording's encoder output from these members, and a setup for them. Views have equal `models`."""
    members, lengths = [output.member(f"member {index}") for index, output in enumerate(outputs)], torch.tensor([100])
    for member, model in zip(members, models, strict=False):
        member.model = members[models.index(model)].model
    parts = [
        EncodedPart(capabilities_of(output, lengths, False, True), [members[index]], [index], output.ctc_probs())
        for index, output in enumerate(outputs)
    ]
    encoded = Encoded(
        parts,
        Sources([SILENCE if "outside_systems" in setup else torch.zeros(1)], lengths, "speech"),
        languages=[language],
    )
    combiner = combiner or build_combiner("geometric")
    return encoded, DecodingSetup(members, range(len(members)), combiner, Options(), search=search, **setup)


def decoded(*outputs, **setup):
    """The text that these members agree on, and its words as a user gets them."""
    encoded, setup = scripted(*outputs, **setup)
    found = decode_batch(encoded, setup)
    (words,) = rated_words(encoded, setup, found)
    assert text_of(words) == setup.text_of(found[0][0])
    return text_of(words), words
