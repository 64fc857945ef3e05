"""The design matrix, never built: each column is a function of the cell times a *feature* of the subject.

For subject i in cell c, a transition's log-rate is sum_j beta[j] by_cell[c, j] features[i, feature[j]]. Summed by
feature, that is

    features[i] @ fixed + features[i, linked] @ varying[:, c],

where the *linked* features are the constant and those whose effect changes over time. An offset is a column whose
coefficient is held at 1.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product

import numpy as np
import pandas as pd

from pexreduce._runtime.caching import cached
from pexreduce.core.spec import Spec
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.errors import ensure_fits
from pexreduce.regression.codings import Coding, choose_codings
from pexreduce.regression.conditioning import Reduction, reduce_cells, reduce_features
from pexreduce.regression.encoders import Encoder, Levels
from pexreduce.regression.formula import Factor, Term
from pexreduce.regression.penalties import Penalty
from pexreduce.regression.tensors import tensor_penalties


@dataclass(frozen=True, eq=False)
class Slice:
    """The columns that matter to one transition."""

    columns: IntArray
    by_cell: FloatArray  # (cells, columns)
    feature: IntArray  # the column of `Design.features` that multiplies each

    @cached
    def varies(self) -> BoolArray:
        """Whether each column changes from cell to cell."""
        varies: BoolArray = (self.by_cell != self.by_cell[:1]).any(axis=0)
        return varies


class Design:
    """A formula's columns for some transitions.

    The largest plain random effect is kept apart as `frailty`, since its block of the Hessian is diagonal.
    """

    def __init__(
        self, spec: Spec, transitions: Sequence[int], terms: Sequence[Term], encoders: Mapping[Factor, Encoder]
    ) -> None:
        self.spec, self.encoders = spec, encoders
        alone = [term[0] for term in terms if len(term) == 1 and term[0].kind == "random" and not term[0].is_by_cell]
        intercepts = [encoder for factor in alone if isinstance(encoder := encoders[factor], Levels)]
        self.frailty = max(intercepts, key=lambda encoder: len(encoder.levels), default=None)
        self.is_mixed = any(factor.is_mixed for factor in encoders)
        self.names: list[str] = []
        self.terms: dict[Term, IntArray] = {}
        self.penalties: list[Penalty] = []
        self._by_subject: dict[Coding, int] = {(): 0}  # where each product begins among the features
        self.n_features = 1

        cells, parts, features = cell_table(spec, transitions), [], []
        in_columns = [term for term in terms if not self.frailty or term != (self.frailty.factor,)]
        for term, codings in choose_codings(in_columns, encoders).items():
            first = len(self.names)
            for coding in codings:
                by_cell, cell_column, feature = self._add(coding)
                ensure_fits(
                    8 * len(self.names) * (3 * len(cells) + 8 * len(self.names)),
                    f"A GLM with {len(self.names):,} coefficients",
                    "Use fewer cuts or levels, a smaller k=, s(time) or re().",
                )
                parts.append(self._multiply(by_cell, cells)[:, cell_column])
                features.append(feature)
            self.terms[term] = np.arange(first, len(self.names))
            if any(factor.margins for factor in term):
                blocks = [tuple(factor for factor, _ in coding) for coding in codings]
                self.penalties += [each.moved(self.terms[term]) for each in tensor_penalties(term, blocks, encoders)]
        self.feature = np.concatenate([np.empty(0, dtype=int), *features])
        self._slice(transitions, np.hstack([np.empty((len(cells), 0)), *parts]))
        self.reductions: list[Reduction] = []  # of the features
        # If these are working columns: the formula's own design, and the matrix that gives its coefficients.
        self.written: tuple[Design, FloatArray] | None = None

    def __len__(self) -> int:
        return len(self.names)

    @property
    def has_subject_frailty(self) -> bool:
        """Whether each subject is a level of the frailty."""
        return self.frailty is not None and self.frailty.factor.variables == ("id",)

    @property
    def is_offset(self) -> BoolArray:
        """Whether each column is an offset."""
        offsets = [columns[0] for term, columns in self.terms.items() if term and term[0].is_offset]
        return np.isin(np.arange(len(self)), offsets)

    def features(self, frame: pd.DataFrame, only: Term | None = None) -> FloatArray:
        """Return the functions of the subject, the first being 1, or those of one term: (rows, features)."""
        features = np.zeros((self.n_features, len(frame)))
        for coding, first in self._by_subject.items():
            if only is None or all(any(factor in each.parts for each in only) for factor, _ in coding):
                columns = self._multiply(coding, frame).T
                features[first : first + len(columns)] = columns
        for each in self.reductions:
            each.apply(features.T)
        return features.T

    def conditioned(self, sample: pd.DataFrame, exposed: BoolArray) -> "Design":
        """Return the same model in columns that are far from collinear on these subjects and cells."""
        by_cell, to_written, is_free = self._by_cell(), np.eye(len(self)), ~self.is_offset
        for penalty in self.penalties:
            is_free[penalty.shrunk] = False
        cells_changed = reduce_cells(by_cell, self.feature, is_free, exposed, to_written)
        features = self.features(sample)
        features[:, np.setdiff1d(self.feature[self.is_offset], 0)] = 0  # so that offsets stay as they are
        steps = reduce_features(features, self._is_data(), by_cell, self.feature, is_free, to_written)
        if not (cells_changed or steps):
            return self
        working = copy(self)
        working._slice(list(self.slices), by_cell)
        working.reductions, working.written = steps, (self, to_written)
        return working

    def extended(self, terms: Sequence[Term], encoders: Mapping[Factor, Encoder]) -> "Design":
        """Append the columns of more terms to the working ones, whose features they share."""
        transitions, frailty = list(self.slices), [(self.frailty.factor,)] if self.frailty else []
        wider = Design(self.spec, transitions, [*self.terms, *frailty, *terms], {**self.encoders, **encoders})
        wider._slice(transitions, np.hstack([self._by_cell(), wider._by_cell()[:, len(self) :]]))
        wider.reductions = self.reductions
        return wider

    def spanned_products(self) -> set[int]:
        """Return the features that the formula computes, and that others were found to span."""
        return {each.column for each in self.reductions if each.noise and not self._is_data()[each.column]}

    def effects(
        self, transition: int, coefficients: FloatArray, absolute: bool = False
    ) -> tuple[FloatArray, FloatArray]:
        """Sum coefficients (sets, columns) into effects: fixed (sets, features), varying (sets, linked, cells)."""
        own = self.slices[transition]
        by_cell = np.abs(own.by_cell) if absolute else own.by_cell
        coefficients = coefficients[:, own.columns]
        fixed = np.zeros((len(coefficients), self.n_features))
        np.add.at(fixed.T, own.feature[~own.varies], (coefficients * by_cell[0]).T[~own.varies])
        varying = np.stack(
            [(coefficients * (own.varies & (own.feature == each))) @ by_cell.T for each in self.linked], axis=1
        )
        varying += fixed[:, self.linked, None]
        fixed[:, self.linked] = 0
        return fixed, varying

    def split_penalty(self, groups: Sequence[IntArray]) -> None:
        """Give each group of a term's columns a ridge of its own, in place of the term's."""
        self.penalties = [each for each in self.penalties if each.columns[0] not in np.concatenate(groups)]
        self.penalties += [Penalty("", each, each, True) for each in groups]

    def _by_cell(self) -> FloatArray:
        """Return the functions of the cell for all columns: (transitions * cells, columns)."""
        by_cell = np.zeros((len(self.slices), self.spec.n_cells, len(self)))
        for values, own in zip(by_cell, self.slices.values(), strict=True):
            values[:, own.columns] = own.by_cell
        return by_cell.reshape(len(self.slices) * self.spec.n_cells, len(self))

    def _slice(self, transitions: Sequence[int], by_cell: FloatArray) -> None:
        self.slices: dict[int, Slice] = {}
        for transition, values in zip(transitions, np.split(by_cell, len(transitions)), strict=True):
            columns = np.flatnonzero(values.any(axis=0))
            self.slices[transition] = Slice(columns, values[:, columns], self.feature[columns])
        self.linked = np.unique(np.concatenate([[0], *(each.feature[each.varies] for each in self.slices.values())]))

    def _is_data(self) -> BoolArray:
        """Mark the features that are a column as it was given, in all rows or in those of some levels."""
        is_data = np.zeros(self.n_features, dtype=bool)
        for coding, first in self._by_subject.items():
            numbers = [factor for factor, _ in coding if not self.encoders[factor].spans_intercept]
            is_data[first:] = len(numbers) == 1 and not numbers[0].code
        return is_data

    def _add(self, coding: Coding) -> tuple[Coding, IntArray, IntArray]:
        """Register the columns of a product. Return its cell factors, and each column's place in both products."""
        labels = [list(map(str, self.encoders[factor].names(reduced))) for factor, reduced in coding]
        sizes = [len(each) for each in labels]
        # The first factor varies fastest.
        index = np.indices(sizes[::-1]).reshape(len(sizes), int(np.prod(sizes)))[::-1]
        first = len(self.names)
        self.names += [":".join(combination[::-1]) or "Intercept" for combination in product(*labels[::-1])]

        def part(chosen: list[int]) -> tuple[Coding, IntArray, int]:
            place = reduce(
                lambda place, each: place * sizes[each] + index[each], chosen, np.zeros(index.shape[1], dtype=int)
            )
            return tuple(coding[each] for each in chosen), place, int(np.prod([sizes[each] for each in chosen]))

        by_cell, cell_column, _ = part([each for each, (factor, _) in enumerate(coding) if factor.is_by_cell])
        by_subject, feature, width = part([each for each, (factor, _) in enumerate(coding) if not factor.is_by_cell])
        if by_subject not in self._by_subject:
            self._by_subject[by_subject] = self.n_features
            self.n_features += width

        for position, (factor, _) in enumerate(coding):
            if penalties := self.encoders[factor].penalties(factor):
                _, level, n_levels = part([each for each in range(len(coding)) if each != position])
                for columns, penalty in product((np.flatnonzero(level == each) for each in range(n_levels)), penalties):
                    name = ":".join(
                        penalty.name if each == position else labels[each][index[each, columns[0]]]
                        for each in range(len(coding))
                    )
                    self.penalties.append(replace(penalty.moved(first + columns), name=name))
        return by_cell, cell_column, self._by_subject[by_subject] + feature

    def _multiply(self, coding: Coding, frame: pd.DataFrame) -> FloatArray:
        columns = [self.encoders[factor](frame, reduced) for factor, reduced in coding] or [np.ones((len(frame), 1))]
        return reduce(lambda left, right: (left[:, :, None] * right[:, None]).reshape(len(frame), -1), columns)


def cell_table(spec: Spec, transitions: Sequence[int]) -> pd.DataFrame:
    """Return the transition and clock columns for each of these transitions and each cell."""
    transition, cell = np.divmod(np.arange(len(transitions) * spec.n_cells), spec.n_cells)
    columns = {}
    for name, column in spec.transition_frame.items():
        used, codes = np.unique(column.array.codes[list(transitions)], return_inverse=True)
        columns[name] = pd.Categorical.from_codes(codes[transition], column.array.categories[used], validate=False)
    return pd.DataFrame(columns | {name: column.array.take(cell) for name, column in spec.cell_frame.items()})
