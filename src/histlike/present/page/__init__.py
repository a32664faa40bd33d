"""The report's page: the data that it embeds, and the scripts that draw them."""
