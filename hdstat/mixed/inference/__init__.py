"""What is derived from an estimate: tests, marginal means, intervals and predictions."""
