"""The interpreter and the environment of the process in which each library is timed."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

from .common import BASELINE, LIBRARIES, PEERS


def parse_interpreter_option(text):
    """Convert one `--python LIBRARY=PATH` to {library: path}. The name "peers" stands for every peer."""
    name, _, path = text.partition("=")
    if name not in (*LIBRARIES, "peers") or not path:
        raise argparse.ArgumentTypeError(f"expected LIBRARY=PATH, with peers or one of {list(LIBRARIES)}: got {text!r}")
    if (executable := shutil.which(os.path.expanduser(path))) is None:
        raise argparse.ArgumentTypeError(f"{path!r} is not an executable")
    return dict.fromkeys(PEERS if name == "peers" else [name], executable)


def select_blas_core_type():
    """OpenBLAS's fastest x86-64 kernel here, which its own detection can miss on a new processor. None without AVX2."""
    flags = Path("/proc/cpuinfo").read_text().split()
    return "SkylakeX" if "avx512f" in flags else "Haswell" if "avx2" in flags else None


def run_python(library, arguments, interpreter=None, **options):
    """Run Python for `library`: this interpreter, unless `interpreter` is the path of another."""
    environment = dict(os.environ)
    if interpreter is not None:
        environment.pop("PYTHONPATH", None)  # it would shadow the other interpreter's packages
    if library not in ("mixwell", BASELINE) and (core_type := select_blas_core_type()):
        environment["OPENBLAS_CORETYPE"] = core_type
    return subprocess.run([interpreter or sys.executable, *arguments], env=environment, text=True, **options)


def is_installed(library, interpreter):
    statement = f"import importlib.util, sys; sys.exit(importlib.util.find_spec({LIBRARIES[library]!r}) is None)"
    return run_python(library, ["-c", statement], interpreter).returncode == 0
