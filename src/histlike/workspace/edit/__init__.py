"""Edits of a valid document. Each returns a new document, and notes on its side effects."""
