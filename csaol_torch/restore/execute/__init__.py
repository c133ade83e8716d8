"""Share out data that is too large for memory: as Dask chunks, or streamed to a store."""
