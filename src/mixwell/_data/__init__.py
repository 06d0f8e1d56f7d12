"""Input conversion, category encoding, and data sets in memory, on disk and in Dask."""
