"""Posterior distributions, sampled on the exact gradient."""
