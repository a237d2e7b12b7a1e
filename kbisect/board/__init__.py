"""The git branch that a team shares: findings, claims and nights, and a finding's lifecycle."""
