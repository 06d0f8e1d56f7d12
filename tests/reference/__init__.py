"""The formulas in plain Python, on lists. Nothing here imports the package or NumPy."""
