"""Writing a release of a likelihood, verifying one, and simplified likelihoods."""
