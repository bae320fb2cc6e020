"""Labels in, tables out."""
