"""A finding: its record, its id and its bundle."""
