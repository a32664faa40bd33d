"""Measurements: fits, intervals, pulls, impacts and yields."""
