"""Benchmarks against peer libraries. Run `python -m bench --help` in the repository root.

A peer's process may run Python 3.13 without mixwell, so `cases`, `data` and the pytest modules must import there.
"""
