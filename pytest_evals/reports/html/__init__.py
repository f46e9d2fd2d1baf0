"""The HTML report: one file that holds its own styles, script and data."""
