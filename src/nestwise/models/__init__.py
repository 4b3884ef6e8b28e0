"""The public fits and their result objects."""
