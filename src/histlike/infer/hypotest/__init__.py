"""Tests of the POI: CLs, upper limits and significance."""
