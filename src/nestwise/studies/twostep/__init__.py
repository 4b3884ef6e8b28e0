"""Giesecke and Kohler (2024): the paper's example on any survey, and a simulation of its advice."""
