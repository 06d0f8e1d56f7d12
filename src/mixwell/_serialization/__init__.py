"""Model files: arrays and JSON in a zip archive, with no pickle. docs/files.md describes the format."""

from .archive import load, save
from .registry import serializable

__all__ = ["load", "save", "serializable"]
