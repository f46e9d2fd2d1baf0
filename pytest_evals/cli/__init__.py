"""The `pytest-evals` command."""
