"""Engines that run the members, and the search and scoring on top of them."""
