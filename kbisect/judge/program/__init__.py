"""A project's own test as a Judge."""
