"""Find the factors that the features share, and the values that they took in one sample."""
