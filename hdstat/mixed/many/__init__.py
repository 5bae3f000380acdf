"""One design fitted to many responses, real or simulated."""
