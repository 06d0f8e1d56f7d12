"""Sufficient statistics, and the Gaussian parameters that are estimated from them."""
