"""Parametric shapes: a yield form for their bin integrals, and a data term for unbinned events."""
