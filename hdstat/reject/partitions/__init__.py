"""Data in parts, held in memory or by Dask's workers."""
