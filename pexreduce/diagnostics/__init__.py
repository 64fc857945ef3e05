"""Does the past matter? Tests and comparisons of what rates depend on."""

from pexreduce.diagnostics.order import OrderEffect, order_effect
from pexreduce.diagnostics.specifications import compare_specifications

__all__ = ["OrderEffect", "compare_specifications", "order_effect"]
