"""Scoring text with a member that has other tokens than the search's.

Beam search runs in the tokens of one member, the leader. A member with other tokens, a follower, scores the text of the
leader's best candidates. Consensus search scores its alternatives in the same way. docs/followers.md has the method.
"""
