"""`init_params="auto"`: trial runs of EM on a sample, from several initializations and split-and-merge moves."""

from .race import Race

__all__ = ["Race"]
