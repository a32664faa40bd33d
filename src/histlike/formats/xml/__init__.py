"""HistFactory XML with its ROOT files. It is read and written through HS3."""
