"""CMS Combine's datacards: reading them with Combine's own likelihood, and writing them."""
