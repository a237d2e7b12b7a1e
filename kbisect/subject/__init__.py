"""What is built. Each folder is one kind of subject."""
