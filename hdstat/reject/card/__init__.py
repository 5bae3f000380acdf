"""The automatic card: cutting columns into cells, smoothing their effects, and merging them."""
