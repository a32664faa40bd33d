"""Neyman constructions for one observable, without toys."""
