"""Checks an installation, and runs training, scoring and serving on it with random models."""
