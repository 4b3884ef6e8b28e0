"""Kerkhoff and Nussbeck (2023): manifest against latent covariates in three-level models."""
