"""The look-elsewhere effect over the signals of a search."""
