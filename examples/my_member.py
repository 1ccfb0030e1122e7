"""A kind of member of your own, in one file: a CTC model that was saved with torch.export.

import my_member
Ensemble.load("letters.pt2:facebook/wav2vec2-base-960h")
"""

import hashlib

import torch

from fairseq_ensemble.members import CtcGroup, Letters, MemberSpec, register_member_kind


@register_member_kind("exported_ctc")
class ExportedCtc(MemberSpec):
    """`NAME.pt2` maps samples to logits [frames, tokens]. `NAME.txt` lists the tokens after the special four."""

    reads = "speech"
    has_decoder = False
    has_ctc_head = True
    word_break = Letters.WORD_BREAK

    def __init__(self, location, options):
        super().__init__(location, options)
        letters = location.path.with_suffix(".txt").read_text().split()
        self.tokenizer = Letters(["<s>", "<pad>", "</s>", "<unk>", *letters])

    @classmethod
    def recognizes(cls, location, options):
        return location.name.endswith(".pt2")

    @property
    def fingerprint(self):
        return hashlib.sha256(self.location.path.read_bytes()).hexdigest()

    def prepare(self, source):
        return source.at_rate(self.sample_rate)

    def load(self, device, dtype):
        return torch.export.load(self.location.path).module().to(device, dtype)

    def build_group(self, member):
        return CtcGroup(member, lambda samples: member.model(samples).float().softmax(1))
