"""Published searches: their files, their grids of signals, and what those exclude."""
