"""Models of the residuals: correlation structures and variance functions."""
