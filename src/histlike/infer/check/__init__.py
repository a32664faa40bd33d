"""The review of a model that comes before trusting it."""
