"""The numerics of each classifier: from standardised columns to a rule at each grid point."""
