"""The run-level tables, and the reading and joining of the tables of nuclei."""
