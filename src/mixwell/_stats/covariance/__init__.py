"""Covariance types, their storage and their regularization."""
