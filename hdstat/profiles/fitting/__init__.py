"""The numerics of profile fits: the likelihood, and the search or average over shifts."""
