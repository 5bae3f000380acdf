"""Factors of the residual correlation, with one block for each series."""
