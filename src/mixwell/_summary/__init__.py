"""Describes the clusters of a fitted model in terms of the columns of a table."""
