"""Support that knows nothing of event histories: arrays, frames, threads and Dask."""
