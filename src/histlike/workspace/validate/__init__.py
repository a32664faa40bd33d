"""Validating a document, and turning it into typed records. `workspace.py` runs every check."""
