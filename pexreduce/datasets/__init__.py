"""Public data sets, as their R packages ship them. `SOURCES.md` in this folder credits each."""

from pexreduce.datasets.loaders import (
    load_abortion,
    load_cav,
    load_cgd,
    load_ebmt4,
    load_heart,
    load_mgus2,
    load_prothr,
    load_survexp_us,
)

__all__ = [
    "load_abortion",
    "load_cav",
    "load_cgd",
    "load_ebmt4",
    "load_heart",
    "load_mgus2",
    "load_prothr",
    "load_survexp_us",
]
