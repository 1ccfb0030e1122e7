"""Which words of a hypothesis are wrong, for showing examples."""

import jiwer


def mark_words(reference: str, hypothesis: str) -> list[tuple[str, str]]:
    """Each word with its jiwer verdict: equal, substitute or insert; and each missed reference word with delete."""
    aligned = jiwer.process_words(" ".join(reference.split()), " ".join(hypothesis.split()))
    marked = []
    for chunk in aligned.alignments[0]:
        if chunk.type == "delete":
            words = aligned.references[0][chunk.ref_start_idx : chunk.ref_end_idx]
        else:
            words = aligned.hypotheses[0][chunk.hyp_start_idx : chunk.hyp_end_idx]
        marked += [(word, chunk.type) for word in words]
    return marked
