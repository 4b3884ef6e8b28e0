"""Start, optimise and covariance on arrays, ending in a frozen record."""
