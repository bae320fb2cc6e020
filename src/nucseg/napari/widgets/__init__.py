"""The panel and its widgets."""
