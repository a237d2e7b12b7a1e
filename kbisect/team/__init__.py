"""Many agents on one compiler: the board, claims and the work loop."""
