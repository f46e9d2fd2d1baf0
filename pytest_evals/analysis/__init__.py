"""What follows from a run's cases: statistics, metrics, comparisons and gates."""
