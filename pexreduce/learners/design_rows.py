"""Rows of a GLM's design at single cells, for likelihoods that are not Poisson."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from pexreduce._runtime.frames import side_by_side
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.regression.blocks import with_transition
from pexreduce.regression.design import Design

Model = tuple[Design, list[int]]  # a design, and the transitions that share one set of its coefficients


@dataclass(frozen=True, eq=False)
class DesignRows:
    """A design's rows for one transition and some pairs of covariates and a cell, never multiplied out.

    They are ``features @ fixed + linked @ varying``, where `linked` has the features whose effects vary by cell.
    """

    model: int
    transition: int
    state: int
    features: FloatArray  # (rows, features)
    linked: sparse.csr_array | None  # (rows, linked features x cells); None if no effect varies
    fixed: FloatArray  # (features, columns)
    varying: FloatArray  # (linked features x cells, columns)
    level: IntArray | None
    offset: FloatArray | float  # of each row; its columns are 0 above

    def times(self, coefficients: FloatArray) -> FloatArray:
        fitted = self.features @ (self.fixed @ coefficients) + self.offset
        return np.asarray(fitted if self.linked is None else fitted + self.linked @ (self.varying @ coefficients))

    def summed(self, weights: FloatArray) -> FloatArray:
        """Return ``weights' X``, for weights of shape (rows,) or (rows, any), dense or sparse."""
        by_row = weights.T
        total = (by_row @ self.features) @ self.fixed
        return np.asarray(total if self.linked is None else total + (by_row @ self.linked) @ self.varying)

    def cross(self, weights: sparse.csr_array, other: "DesignRows") -> FloatArray:
        """Return ``X' weights X_other``."""
        total = self.summed(weights @ other.features).T @ other.fixed
        return np.asarray(
            total if other.linked is None else total + self.summed(weights @ other.linked).T @ other.varying
        )


def design_rows(models: Sequence[Model], at_risk: Callable[[int], tuple[pd.DataFrame, IntArray]]) -> list[DesignRows]:
    """Encode, for each transition of each model, the covariates and cells that `at_risk` gives for its state."""
    found, encoded = [], dict[tuple[Design, int], tuple[FloatArray, sparse.csr_array, IntArray | None]]()
    for number, (design, transitions) in enumerate(models):
        for transition in transitions:
            state = int(design.spec.sources[transition])
            if design.is_mixed or (design, state) not in encoded:
                covariates, cell = at_risk(state)
                if not len(cell):
                    continue
                encoded[design, state] = _encode(design, transition, covariates.reset_index(drop=True), cell)
            features, linked, level = encoded[design, state]
            fixed, varying = design.effects(transition, np.eye(len(design)))
            by_cell = varying.reshape(len(design), -1)
            offset: FloatArray | float = 0.0
            if (is_offset := design.is_offset).any():
                offset = features @ fixed[is_offset].sum(axis=0) + linked @ by_cell[is_offset].sum(axis=0)
                fixed[is_offset], by_cell[is_offset] = 0, 0
            if not (varies := design.slices[transition].varies.any()):
                fixed[:, design.linked] = by_cell[:, :: design.spec.n_cells]
            found.append(
                DesignRows(
                    number, transition, state, features, linked if varies else None, fixed.T, by_cell.T, level, offset
                )
            )
    return found


def _encode(
    design: Design, transition: int, frame: pd.DataFrame, cell: IntArray
) -> tuple[FloatArray, sparse.csr_array, IntArray | None]:
    spec = design.spec
    if design.is_mixed:
        frame = with_transition(side_by_side((spec.cell_frame, cell), (frame, np.arange(len(cell)))), spec, transition)
    features, n_linked = np.ascontiguousarray(design.features(frame)), len(design.linked)
    places = cell[:, None] + spec.n_cells * np.arange(n_linked)
    linked = sparse.csr_array(
        (features[:, design.linked].ravel(), places.ravel(), n_linked * np.arange(len(cell) + 1)),
        (len(cell), n_linked * spec.n_cells),
    )
    return features, linked, None if design.frailty is None else design.frailty.codes(frame)
