"""What a query is conditioned on, and whether the data reach as far as it asks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pexreduce.core.axes import Axis
from pexreduce.core.spec import Spec
from pexreduce.core.times import snap_to, tolerance
from pexreduce.core.types import BoolArray, FloatArray, State
from pexreduce.errors import DataError, listing
from pexreduce.prediction.reachable import enter, node_after, whole_graph
from pexreduce.solvers.graph import Node


@dataclass(frozen=True, eq=False)
class Condition:
    """In one of `roots` at `start`, for `duration` so far. Both have one value, or one for each subject.

    In steps both lie on the lattice, and the time that the user gave as the start is `lag` later.
    """

    roots: list[Node]
    start: FloatArray
    duration: FloatArray
    extrapolate: bool = False
    method: str = "auto"
    lag: float = 0.0

    def __post_init__(self) -> None:
        if self.method not in ("auto", "exact", "product"):
            raise DataError(f"method={self.method!r} is unknown. Use 'auto', 'exact' or 'product'.")

    @classmethod
    def of(
        cls,
        spec: Spec,
        start: float | None = None,
        from_state: State | None = None,
        duration: float = 0.0,
        path: Sequence[State] | None = None,
        extrapolate: bool = False,
        method: str = "auto",
    ) -> "Condition":
        """Read a query's keywords. Without a state, the roots are all the candidates."""
        steps, origin = spec.steps, spec.forward.cuts[0] if spec.forward else 0.0
        opening = origin if steps is None or steps.opening is None else steps.opening
        if steps and steps.first_start is not None and not spec.forward:
            origin = steps.first_start
        begin = read_times(origin if start is None else start, "start")
        elapsed = read_times(duration, "duration")
        if len(begin) > 1 or len(elapsed) > 1 or elapsed[0] < 0:
            raise DataError("start and duration must be single numbers, and duration 0 or more.")
        first = max(origin, opening)
        roots = _roots(spec, from_state, path, at_origin=begin[0] - elapsed[0] <= min(first, 0) or begin[0] <= first)
        if steps is None:
            begin = snap_to(begin, spec.forward.cuts) if spec.forward and start is not None else begin
            return cls(roots, begin, elapsed, extrapolate, method)
        on_lattice, elapsed = in_steps(spec, roots[0], begin, elapsed)
        # Nobody is followed before the opening, though the first step may begin earlier.
        followed_from = max(begin[0], opening) if on_lattice[0] == steps.first_start else begin[0]
        return cls(roots, on_lattice, elapsed, extrapolate, method, max(float(followed_from - on_lattice[0]), 0.0))

    def single(self, spec: Spec, query: str, prefer_initial: bool = False) -> "Condition":
        """Insist on one root that has exits."""
        initial = [root for root in self.roots if spec.states[root.state] in spec.initial_states]
        roots = initial if prefer_initial and len(self.roots) > 1 else self.roots
        if len(roots) != 1:
            raise DataError(
                f"{query} needs from_state=, one of {listing([spec.states[root.state] for root in self.roots], 30)}."
            )
        return replace(self, roots=roots)

    def outside(self, spec: Spec, elapsed: FloatArray) -> dict[Axis, BoolArray]:
        """Mark, for each clock, the (elapsed times, subjects) that no data stand behind. Subjects may share times."""
        marks = {}
        for axis in spec.axes:
            first, last = axis.cuts[[0, -1]] if self.method == "product" else axis.support
            begin = axis.reading(self.start, self.duration)
            slack = tolerance(np.array([first, last]), np.abs([first, last]) + np.abs(self.start).max()).max()
            earliest = axis.reading(self.start, np.zeros(1))  # later stays begin at a duration of 0
            marks[axis] = (begin + elapsed.reshape(len(elapsed), -1) > last + slack) | (earliest < first - slack)
        return marks

    def reach(self, spec: Spec) -> float:
        """Return how long after the start there are data behind the rates."""
        ends = [axis.cuts[-1] if self.method == "product" else axis.support[1] for axis in spec.axes]
        return float(
            min(end - axis.reading(self.start, self.duration).max() for end, axis in zip(ends, spec.axes, strict=True))
        )

    def check_reach(self, spec: Spec, elapsed: FloatArray, who: str = "The query") -> None:
        """Refuse to go where no data stand behind the rates, unless asked to."""
        for axis, outside in self.outside(spec, elapsed).items():
            if outside.any() and not self.extrapolate:
                begin = axis.reading(self.start, self.duration)
                (first, last), end = axis.support, begin + elapsed.reshape(len(elapsed), -1)
                raise DataError(
                    f"{who} spans {axis.name} {begin.min():g} to {end.max():g}, but no data stand "
                    f"behind the rates outside the cuts {first:g} and {last:g}. Stay between them, or pass "
                    "extrapolate=True to hold the edge rates."
                )


def in_steps(spec: Spec, root: Node, start: FloatArray, duration: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Move the start back to the lattice and the entry into the state forward. Return the start and the duration."""
    steps = spec.steps
    assert steps is not None
    entered, start = start - duration, steps.floor(start)
    on_lattice = steps.ceil(entered)
    if steps.first_start is not None and spec.states[root.state] in spec.initial_states:
        on_lattice = np.where(entered == steps.opening, steps.first_start, on_lattice)
    return start, steps.size * np.round((start - on_lattice).clip(min=0) / steps.size)


def read_times(times: Any, name: str = "times") -> FloatArray:
    """Read one time or a list of them."""
    values = np.atleast_1d(np.asarray(times))
    if values.dtype.kind not in "iuf" or values.ndim > 1 or not len(values) or not np.isfinite(values).all():
        raise DataError(
            f"{name} must be finite numbers, in the unit of the spells, not {listing(values.ravel()) or 'empty'}."
        )
    return (values.astype(str) if values.dtype == np.float32 else values).astype(float)  # as the readers take them


def _roots(spec: Spec, from_state: State | None, path: Sequence[State] | None, at_origin: bool) -> list[Node]:
    if path is not None:
        root = node_after(spec, path)
        if from_state is not None and spec.state_position(from_state) != root.state:
            raise DataError(
                f"path must end in from_state={from_state!r}. List the states from the first to the current one."
            )
        return [root]
    graph = whole_graph(spec)
    states = (
        [graph.nodes[root].state for root in graph.roots] if from_state is None else [spec.state_position(from_state)]
    )
    roots = []
    for state in states:
        nodes = [node for node in graph.nodes if node.state == state]
        if len(nodes) > 1 and not (at_origin and spec.states[state] in spec.initial_states):
            raise DataError(
                f"State {spec.states[state]!r} can be reached with several histories, which the order summaries tell "
                "apart. Pass path=[the states from the first to the current one]."
            )
        roots.append(nodes[0] if len(nodes) == 1 else enter(spec, None, state))
    return roots
