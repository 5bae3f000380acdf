"""The numerics of focused GMM: instruments, the searches for a support, and its estimates."""
