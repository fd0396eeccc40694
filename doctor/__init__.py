"""`sics doctor --full`: runs training, scoring and serving on this machine, with random models."""
