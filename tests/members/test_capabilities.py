"""What a kind of member declares becomes its capabilities, and a wrapper has exactly those of what it wraps."""

from dataclasses import fields
from itertools import product

import pytest
import torch

from fairseq_ensemble import Ensemble
from fairseq_ensemble.data.vocabulary import EOS
from fairseq_ensemble.engine.inputs import build_dataset
from fairseq_ensemble.members import EncodedGroup
from fairseq_ensemble.members.capabilities import Branch, Capabilities, Detection, capabilities_of
from fairseq_ensemble.members.groups import DeferredGroup, RemoteGroup, ReorderedGroup
from fairseq_ensemble.members.member import GroupRunner

from helpers import MEMBERS, clip_rows

NAMES = [field.name for field in fields(Capabilities)]
OF_A_DECODER = {"start", "score_texts", "branches", "attention_along"}
LENGTHS = torch.tensor([5, 3])
WRAPPERS = {
    "remote": lambda group, order: RemoteGroup(group, torch.device("cpu")),
    "reordered": ReorderedGroup,
    "deferred": lambda group, order: DeferredGroup(group.members, lambda: group),
}


def names_of(capabilities):
    return {name for name in NAMES if getattr(capabilities, name)}


class Constant(GroupRunner):
    def __init__(self, capabilities):
        self.members, self._capabilities = [], capabilities

    def run(self, inputs, lengths, first=0):
        return self._capabilities


class Transducer(EncodedGroup):
    def best_paths(self):
        return None

    def no_speech(self):
        return None


def test_flags_and_overridden_methods_become_capabilities():
    assert names_of(capabilities_of(EncodedGroup(), LENGTHS, False, True)) == {"part", "ctc_probs"}
    assert names_of(capabilities_of(EncodedGroup(), LENGTHS, True, False)) == {"part", *OF_A_DECODER}
    encoded = Transducer()
    encoded.detection = Detection([{"en": 1.0}] * 2, lambda languages: Transducer())
    capabilities, own = capabilities_of(encoded, LENGTHS, True, False), {"part", "best_paths", "no_speech"}
    assert names_of(capabilities) == {*own, *OF_A_DECODER, "language_probs", "with_languages"}
    assert names_of(capabilities.with_languages(["de", "fr"])) == own | OF_A_DECODER
    assert capabilities.best_paths() == [] and capabilities.no_speech().tolist() == [0, 0]


@pytest.mark.parametrize(("wrapper", "name"), product(WRAPPERS, NAMES))
def test_a_wrapper_has_exactly_the_capabilities_of_what_it_wraps(wrapper, name):
    def same(*arguments):
        return capabilities

    capabilities = Capabilities(**{"part": same, name: same})
    wrapped = WRAPPERS[wrapper](Constant(capabilities), torch.arange(6)).run([], LENGTHS)
    assert names_of(wrapped) == names_of(wrapped.part(slice(1))) == {"part", name}


def answers_of(capabilities, order):
    """What each capability gives for one text, in the member's own tokens. `order` maps the caller's to those."""
    inverse = order.argsort()
    text = inverse[torch.tensor([5, 7, 6, EOS])]
    start, first, second = EOS, *text[:2].tolist()
    tree = [Branch(0, start, None, []), Branch(0, first, 0, []), Branch(0, second, 0, []), Branch(0, second, 1, [])]

    def two_steps(decoder):
        return [decoder.step(torch.tensor([prefix]))[0][..., inverse] for prefix in ([start], [start, first])]

    ask = {
        "part": lambda call: two_steps(call(slice(1)).start(1, False)),
        "start": lambda call: two_steps(call(1, False)),
        "score_texts": lambda call: two_steps(call([text], 1)),
        "branches": lambda call: [scored.log_probs[:, inverse] for scored in call()(tree)],
        "attention_along": lambda call: call([text]),
        "ctc_probs": lambda call: call()[0][..., inverse],
        "best_paths": lambda call: [order[path.tokens] for path in call()],
        "token_frames": lambda call: [frames.spans for frames in call([text])],
        "no_speech": lambda call: call(),
        "language_probs": lambda call: call(),
        "with_languages": lambda call: two_steps(call(["de"]).start(1, False)),
    }
    return {name: ask[name](getattr(capabilities, name)) for name in names_of(capabilities)}


def test_every_capability_gives_the_same_answer_through_a_wrapper(tiny, tmp_path):
    import tiny_transducers

    transducer = tiny_transducers.save("parakeet_tdt", tmp_path / "model")
    members = [(MEMBERS[0], "stacked"), (MEMBERS[0], "generic"), (tiny("whisper-multilingual"), "auto")]
    covered = set()
    for path, engine_name in [*members, (transducer, "auto")]:
        engine = Ensemble.load(path, engine=engine_name).engine
        (batch,) = engine.batches(build_dataset(engine.corpus, [clip_rows()[0][1]]))
        capabilities, size = batch.encoded.parts[0].capabilities, len(engine.members[0].token_set.symbols)
        own_order = torch.arange(size)
        rotated = torch.cat([own_order[:4], own_order[4:].roll(3)])
        expected = answers_of(capabilities, own_order)
        for name, wrap in WRAPPERS.items():
            wrapped = wrap(Constant(capabilities), rotated).run([], LENGTHS)
            torch.testing.assert_close(answers_of(wrapped, rotated if name == "reordered" else own_order), expected)
        covered |= expected.keys()
    assert covered == set(NAMES)
