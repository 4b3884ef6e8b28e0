"""What the reports on a user's own data compute: inputs, rival fits, the design and a reading in words."""
