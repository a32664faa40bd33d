"""Fast, careful inference on HistFactory likelihoods."""
