"""Automatic scorecards: bin each column, smooth the bins' effects, and merge similar bins.

A *card* is a logistic model that is additive in binned features. A *cell* is one bin of a numeric
column, one group of a factor's levels, or the category of missing or special values.
"""
