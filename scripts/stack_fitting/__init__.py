"""The parts of scripts/fit_stacks.py."""
