"""A workspace compiled to flat arrays: the likelihood and its derivatives."""
