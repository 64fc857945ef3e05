"""Type aliases and markers shared by the whole package."""

from collections.abc import Hashable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

FloatArray: TypeAlias = NDArray[np.floating[Any]]
IntArray: TypeAlias = NDArray[np.integer[Any]]
BoolArray: TypeAlias = NDArray[np.bool_]

State: TypeAlias = Hashable
Transition: TypeAlias = tuple[State, State]
Clock: TypeAlias = Literal["forward", "reset", "both"]
ColumnNames: TypeAlias = Sequence[str] | str | None  # one name, several or none

STEPPED = "stepped"  # a key of `DataFrame.attrs`: a hint to draw a result as steps, on which no number depends
