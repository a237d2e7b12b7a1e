"""Works out what it takes to start on a finding: its functions, a slice, its cures and its evidence."""
