"""Running the notebooks and building the book."""
