"""Moments for heavy tails, and the repair of indefinite estimates."""
