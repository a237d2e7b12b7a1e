"""What says whether a built mix works."""
