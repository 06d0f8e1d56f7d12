"""The thread pool, the block executor and BLAS thread limits."""
