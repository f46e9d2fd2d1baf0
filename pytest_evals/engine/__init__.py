"""Running cases: one trial, and many at once."""
