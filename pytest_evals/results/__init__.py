"""Plain records, their store, and everything computed from them."""
