"""Photos in, a DSH-style suite out."""
