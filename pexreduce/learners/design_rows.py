"""Rows of a GLM's design at single cells, for likelihoods that are not Poisson."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from pexreduce._runtime.arrays import as_before, membership
from pexreduce._runtime.caching import cached
from pexreduce._runtime.frames import side_by_side
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.regression.blocks import with_transition
from pexreduce.regression.design import Design

Model = tuple[Design, list[int]]  # a design, and the transitions that share one set of its coefficients


class _Runs(NamedTuple):
    """The rows in the order of a key, and where each of its values begins."""

    order: IntArray | slice
    starts: IntArray
    rows: IntArray  # one with each value

    @classmethod
    def of(cls, key: IntArray) -> "_Runs":
        order = slice(None) if (key[1:] >= key[:-1]).all() else np.argsort(key)
        starts = np.flatnonzero(~as_before(key[order]))
        return cls(order, starts, starts if isinstance(order, slice) else order[starts])

    def sums(self, values: FloatArray) -> FloatArray:
        """Sum along the last axis, and put the sums along the first."""
        return np.add.reduceat(values[..., self.order], self.starts, axis=-1).T


@dataclass(frozen=True, eq=False)
class DesignRows:
    """A design's rows for one transition and some pairs of covariates and a cell, never multiplied out.

    With f a row's features and c its cell, the row is ``f @ fixed + sum over linked l of f[l] * varying[l, c]``.
    """

    model: int
    transition: int
    state: int
    features: FloatArray  # (features, rows)
    cell: IntArray
    linked: IntArray  # the features whose effects vary by cell
    fixed: FloatArray  # (features, columns)
    varying: FloatArray  # (linked, cells, columns)
    level: IntArray | None
    offset: FloatArray | float  # of each row; its columns are 0 above

    def times(self, coefficients: FloatArray) -> FloatArray:
        fitted: FloatArray = (self.fixed @ coefficients) @ self.features + self.offset
        for feature, by_cell in zip(self.linked, self.varying @ coefficients, strict=True):
            fitted += self.features[feature] * by_cell[self.cell]
        return fitted

    def summed(self, weights: FloatArray) -> FloatArray:
        """Return ``weights' X``."""
        total: FloatArray = (self.features @ weights) @ self.fixed
        for feature, varying in zip(self.linked, self.varying, strict=True):
            total += self._runs.sums(weights * self.features[feature]) @ varying[self.cell[self._runs.rows]]
        return total

    def summed_by(self, group: IntArray, n_groups: int, weights: FloatArray) -> FloatArray:
        """Return ``weights' X`` for each group of rows."""
        total: FloatArray = (membership(group, n_groups, weights) @ self.features.T) @ self.fixed
        for feature, varying in zip(self.linked, self.varying, strict=True):
            entries = weights * self.features[feature], (group, self.cell)
            total += sparse.csr_array(entries, (n_groups, len(varying))) @ varying
        return total

    def cross(self, weights: FloatArray, other: "DesignRows") -> FloatArray:
        """Return ``X' diag(weights) X_other``. It is quickest if the rows are in the order of their cells."""
        scaled = other.features * weights
        total: FloatArray = self.fixed.T @ (self.features @ scaled.T) @ other.fixed
        if not len(self.linked) + len(other.linked):
            return total
        runs = self._runs if other.cell is self.cell else _Runs.of(self.cell * other.varying.shape[1] + other.cell)
        left, right = (each.varying[:, each.cell[runs.rows]] for each in (self, other))
        sums = [runs.sums(scaled * self.features[each] if each else scaled) for each in self.linked]  # feature 0 is 1
        for own, varying in zip(sums, left, strict=True):
            total += varying.T @ (own @ other.fixed + np.einsum("pl,lpc->pc", own[:, other.linked], right))
        if other.features is not self.features or len(sums) != len(right):
            sums = [runs.sums(self.features * (weights * other.features[each])) for each in other.linked]
        for own, varying in zip(sums, right, strict=True):
            total += (own @ self.fixed).T @ varying
        return total

    @cached
    def _runs(self) -> "_Runs":
        return _Runs.of(self.cell)

    def take(self, rows: IntArray) -> "DesignRows":
        return replace(
            self,
            features=self.features.take(rows, axis=1),
            cell=self.cell[rows],
            level=None if self.level is None else self.level[rows],
            offset=self.offset[rows] if isinstance(self.offset, np.ndarray) else self.offset,
        )


def design_rows(models: Sequence[Model], at_risk: Callable[[int], tuple[pd.DataFrame, IntArray]]) -> list[DesignRows]:
    """Encode, for each transition of each model, the covariates and cells that `at_risk` gives for its state."""
    found, encoded = [], dict[tuple[Design, int], tuple[FloatArray, IntArray, IntArray | None]]()
    for number, (design, transitions) in enumerate(models):
        for transition in transitions:
            state = int(design.spec.sources[transition])
            if design.is_mixed or (design, state) not in encoded:
                covariates, cell = at_risk(state)
                if not len(cell):
                    continue
                encoded[design, state] = _encode(design, transition, covariates.reset_index(drop=True), cell)
            features, cell, level = encoded[design, state]
            by_feature, by_cell = design.effects(transition, np.eye(len(design)))
            fixed, varying, linked = by_feature.T, np.moveaxis(by_cell, 0, -1).copy(), design.linked
            if not design.slices[transition].varies.any():
                fixed[linked], varying, linked = varying[:, 0], varying[:0], linked[:0]
            rows = DesignRows(number, transition, state, features, cell, linked, fixed, varying, level, 0.0)
            if (is_offset := design.is_offset).any():
                offset = rows.times(is_offset * 1.0)
                rows = replace(rows, fixed=fixed * ~is_offset, varying=varying * ~is_offset, offset=offset)
            found.append(rows)
    return found


def _encode(
    design: Design, transition: int, frame: pd.DataFrame, cell: IntArray
) -> tuple[FloatArray, IntArray, IntArray | None]:
    spec = design.spec
    if design.is_mixed:
        frame = with_transition(side_by_side((spec.cell_frame, cell), (frame, np.arange(len(cell)))), spec, transition)
    return design.features(frame).T, cell, None if design.frailty is None else design.frailty.codes(frame)
