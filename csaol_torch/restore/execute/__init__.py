"""Run plans: in memory, on Dask chunks, streamed to a store, or on the regions of a viewer."""
