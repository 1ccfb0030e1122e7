"""A selector of your own, in one file: --selector examples/my_selector.py:Cautious"""

from fairseq_ensemble import Selector


class Cautious(Selector):
    """The text to which its worst critic objects least."""

    def choose(self, pool):
        regrets = pool.member_scores.max(0) - pool.member_scores
        return pool.hypotheses[regrets.max(1).argmin()].text
