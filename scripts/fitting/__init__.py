"""Fit the parameters of the default method. scripts/fit_default.py is the command."""
