"""What each result looks like as tables: one module per group of results."""
