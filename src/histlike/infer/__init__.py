"""One module per statistical question."""
