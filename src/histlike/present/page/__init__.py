"""The HTML report: what goes on the page, and its template, style and script."""
