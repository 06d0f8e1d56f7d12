"""The compiled kernels, on the best instruction set that the processor has."""

import os

from ._mixwell import *  # noqa: F403
from ._mixwell import get_supported_instruction_sets, set_instruction_set

_supported = get_supported_instruction_sets()
_chosen = os.environ.get("MIXWELL_ISA") or _supported[-1]
if _chosen not in _supported:
    raise ValueError(f"MIXWELL_ISA is {_chosen!r}, but this processor runs only {', '.join(_supported)}.")
set_instruction_set(_chosen)
