"""Plots of the results of `infer.measure`."""
