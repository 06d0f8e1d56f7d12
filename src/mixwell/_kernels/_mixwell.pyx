# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False
"""The only extension module: it checks shapes, releases the GIL and calls the kernels in csrc/."""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals, PyErr_Occurred
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from libc.math cimport INFINITY, fabs, isfinite, log, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memcmp, memcpy, memset
from scipy.linalg.cython_lapack cimport dpotrf, dtrtri

import os
import threading

import numpy as np

include "declarations.pxi"

cnp.import_array()

include "dispatch.pxi"
include "arrays.pxi"
include "pool.pxi"
include "rows.pxi"
include "gaussian.pxi"
include "cholesky.pxi"
include "initialization.pxi"
include "extrapolation.pxi"
include "mixture.pxi"
include "features.pxi"
include "tables.pxi"
include "categories.pxi"
include "centers.pxi"
include "prefilter.pxi"
include "cluster_sums.pxi"
include "seeding.pxi"
include "counting_sort.pxi"
include "local_search.pxi"
include "silhouette.pxi"
include "univariate.pxi"
include "balanced.pxi"
