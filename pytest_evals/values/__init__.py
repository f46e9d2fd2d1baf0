"""Users' values: reading their fields, copying them, and making them safe to store."""
