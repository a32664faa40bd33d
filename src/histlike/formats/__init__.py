"""Other tools and their formats: HS3, HistFactory XML, pyhf and cabinetry."""
