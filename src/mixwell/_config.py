"""Reports the runtime configuration."""

from . import _kernels
from ._parallel.threads import get_default_thread_count


def show_config() -> None:
    """Print the version, the instruction set of the kernels and the default number of threads.

    Set the environment variable ``MIXWELL_ISA`` before importing mixwell to choose another instruction set.
    """
    from . import __version__

    print(f"mixwell {__version__}")
    print(f"instruction set: {_kernels.get_instruction_set()}")
    print(f"supported here: {', '.join(_kernels.get_supported_instruction_sets())}")
    print(f"threads: {get_default_thread_count()}")
