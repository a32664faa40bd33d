"""Other tools and their formats: pyhf, cabinetry, HistFactory XML and HS3."""
