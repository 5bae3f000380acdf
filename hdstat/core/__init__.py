"""What every model shares: formulas, input checks, Results, summaries and resampling."""
