"""Readers of data files. `formats.read_file` chooses one by the extension of the file."""
