"""The checks of a document, which also turn it into typed records."""
