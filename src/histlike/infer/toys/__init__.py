"""Answers from pseudo-experiments, where there are too few events for asymptotic formulae."""
