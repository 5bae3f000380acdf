"""The numerics of the reject models: designs, logistic stages, cut-offs and tuning."""
