"""Compiled likelihoods, scores and optimisers: arrays in, arrays and a status out."""
