"""Makes small C files that show a finding."""
