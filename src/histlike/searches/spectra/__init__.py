"""Searches in a smooth spectrum: the bump hunt, and the checks of its background function."""
