"""Edits of a valid document. Each returns a new one, and says what else it changed."""
