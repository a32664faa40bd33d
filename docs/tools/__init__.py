"""What builds the site from the manual's Markdown. Only `extension` needs Sphinx."""
