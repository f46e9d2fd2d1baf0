"""Records, and the files that hold them: journals, stored runs and baselines."""
