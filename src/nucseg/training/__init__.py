"""Fit a `Model` from examples."""
