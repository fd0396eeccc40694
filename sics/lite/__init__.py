"""The lite student: an ordinal head on how well two frozen encoders match the subject."""
