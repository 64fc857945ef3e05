"""The checks and repairs that all readers share."""
