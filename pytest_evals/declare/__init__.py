"""What users write: Eval, its options, and datasets."""
