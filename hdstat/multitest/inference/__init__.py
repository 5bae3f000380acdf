"""Test statistics, their adjustment for given factors, and false discovery rates."""
