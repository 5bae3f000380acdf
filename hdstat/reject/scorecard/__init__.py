"""Scoring new rows, and a fitted model as JSON or SQL."""
