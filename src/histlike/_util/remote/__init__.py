"""Tasks in other processes: those of an executor, or of a Dask cluster."""
