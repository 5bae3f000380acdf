"""Models with one grouping and independent residuals, for many responses at once."""
