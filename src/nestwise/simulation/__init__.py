"""Monte Carlo studies: streams, runner, store and performance measures."""
