"""Cases, queries over them, and the file formats that they are read from."""
