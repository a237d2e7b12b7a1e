"""Defines the error that ends the making of one test case."""


class NoTestCase(Exception):
    """No test case could be made. The message says why."""
