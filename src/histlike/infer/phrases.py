"""The words by which other modules know a warning, so that no rewording goes unnoticed.

Warnings stay plain sentences, as they pass through JSON and resume files.
"""

FEW_EVENTS = "too few for the asymptotic formulae"
SEVERAL_MINIMA = "The likelihood has several minima"
RELEASED = "is released here"
TOYS_OPTION = "--calctype toybased"  # a command that lacks it puts its own remedy in its place
CHECK_WITH_TOYS = f"Check it with {TOYS_OPTION}, or toys= in Python."
