"""The reader that suits a member: by its CTC head, its decoder, or both."""

from torch import Tensor

from ...errors import EnsembleError
from ...members import EncodedGroup, Member
from ...members.lexicon import Lexicon
from ..faults import nan_complaint
from .reader import Reader
from .scorer import JointScorer, PartialScorer
from .spelling import speller_between
from .token_tree import DecoderScorer, branching, replaying


def build_reader(
    member: Member, encoded: EncodedGroup, ctc: tuple[Tensor, Tensor] | None, leader: Lexicon, sentences: Tensor
) -> Reader:
    """`encoded` and `ctc` are this member's alone. `sentences` is any tensor of the search with one row for each."""
    scorers: list[PartialScorer] = []
    if member.spec.has_decoder:
        if (branches := encoded.branches()) is not None:
            run = branching(branches)
        else:
            run = replaying(lambda beam: encoded.start(beam, attention=False), len(sentences), sentences.device)
        scorers.append(DecoderScorer(run, member.lexicon, member.limits.target))
    if ctc is not None:
        from .ctc_scorer import CtcScorer  # numba is slow to import

        if ctc[0].sum().isnan():
            raise EnsembleError(nan_complaint(member.name))
        scorers.append(CtcScorer(ctc[0][0], ctc[1], member.lexicon, member.word_break))
    scorer = scorers[0] if len(scorers) == 1 else JointScorer(scorers[0], scorers[1], member.ctc_weight)
    return Reader(scorer, speller_between(leader, member.lexicon), member.name)
