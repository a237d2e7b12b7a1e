"""Finding -> all that it takes to start on it."""
