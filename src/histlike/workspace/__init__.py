"""Workspace documents: read, validate and patch. Nothing here imports numba."""
