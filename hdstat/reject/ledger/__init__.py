"""A ledger's rows, their calibration, and what decisions earn on them."""
