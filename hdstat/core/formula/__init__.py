"""Formulas: their grammar, their functions, and the design matrices that they give."""
