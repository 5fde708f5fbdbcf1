"""The variables that a worker's process starts with."""

WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "POLARS_MAX_THREADS": "1",
    # glibc would hand each large tensor back to the kernel, and fault it in at the next update.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    # cuBLAS is repeatable only with a fixed workspace.
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
}
