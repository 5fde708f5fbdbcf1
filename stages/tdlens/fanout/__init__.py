"""Many jobs inside one DVC stage: keys, reuse and the worker pool."""
