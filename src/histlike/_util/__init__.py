"""General utilities, which know nothing of likelihoods."""
