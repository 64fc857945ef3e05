"""A search for wrong numbers under default settings: shapes of data, crossed with learners and queries.

Every shape is a Markov process that has constant rates Q(x, g) on an operational clock u, and is seen on the clock
t = time_of(u). So P(u0, u) = expm(Q (u - u0)) is known exactly, however awkward the times, and so is every query.

The bounds are fixed beforehand. With m the fewest subjects under observation at any time up to the query, a probability
p has a standard error of at most sqrt(p (1 - p) / m). An average may use all subjects, and one profile a quarter of
them. An estimate fails if it is over 3.5 such errors from the truth. Among thousands of estimates a few do so by
chance, whereas a fault recurs: so a data set that fails is joined by two more, and the middle one of the three counts.

To add a shape, add a line to SHAPES. `python sweep.py zeros tiny` runs only those. The shapes for times in steps
are in sweep_steps.py.
"""

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.linalg import expm
from scipy.stats import norm

import pexreduce as px

MOST_ERRORS, PROFILE_SHARE = 3.5, 0.25
GRID = np.linspace(0, 1.6, 1601)  # of operational times
ASKED, LANDMARK = [100, 300, 600, 1000, 1600], 300  # positions in the grid
PROFILES = pd.DataFrame({"x": [-1.0, 0.0, 1.0] * 2, "g": list("aaabbb")})
POPULATION = pd.DataFrame({"x": np.tile(norm.ppf((np.arange(40) + 0.5) / 40), 2), "g": np.repeat(["a", "b"], 40)})
LEARNERS = {"LightGBM": px.LightGBM(), "XGBoost": px.XGBoost(), "GLM": px.GLM("s(time) + s(x) + g")}


@dataclass(frozen=True)
class Shape:
    """How a data set departs from two competing causes with constant rates, a normal x and two groups g."""

    name: str
    n: int = 10_000
    rates: dict = field(default_factory=lambda: {(0, 1): 0.6, (0, 2): 0.3})
    effect: Callable = lambda x: 0.5 * x  # on the log-rates into state 1. Group b has 1.5 times the other rates.
    time_of: Callable = lambda u: u
    measured: Callable = lambda x: x  # how x is recorded
    entry: Callable = lambda rng, x: np.zeros(len(x))  # on the operational clock, as is the end
    end: Callable = lambda rng, x: rng.uniform(0.5, 4, len(x))
    recorded: Callable = lambda rng, spells: spells
    read: Callable = lambda spells: px.from_spells(spells, case_weight="weight" if "weight" in spells else None)

    def generators(self, subjects):
        """Return Q for each subject."""
        size = 1 + max(map(max, self.rates))
        Q = np.zeros((len(subjects), size, size))
        for (source, target), rate in self.rates.items():
            ratio = np.exp(self.effect(subjects["x"])) if target == 1 else np.where(subjects["g"] == "b", 1.5, 1)
            Q[:, source, target] = rate * ratio
        return Q - np.eye(size) * Q.sum(axis=2, keepdims=True)

    def as_recorded(self, subjects):
        return subjects.assign(x=self.measured(subjects["x"]))

    def draw(self, rng):
        """Return the spells, and the effective number m under observation up to each point of the grid."""
        subjects = pd.DataFrame({"x": rng.normal(size=self.n), "g": rng.choice(["a", "b"], self.n)})
        Q, entry, end = self.generators(subjects), self.entry(rng, subjects["x"]), self.end(rng, subjects["x"])
        entry, end = np.asarray(entry), np.asarray(end)
        who, state, now, stays = np.arange(self.n), np.zeros(self.n, dtype=int), np.zeros(self.n), []
        while len(who):
            with np.errstate(divide="ignore"):
                waits = rng.exponential(size=(len(who), Q.shape[1])) / np.abs(Q[who, state].clip(0))
            stop, target = np.minimum(now + waits.min(axis=1), end[who]), waits.argmin(axis=1)
            moves, start = stop < end[who], np.maximum(now, entry[who])
            stay = {"id": who, "from_state": state, "to_state": np.where(moves, target, np.nan)}
            stays.append(pd.DataFrame(stay | {"start": self.time_of(start), "stop": self.time_of(stop)})[start < stop])
            goes_on = moves & (Q[who, target, target] < 0)
            who, state, now = who[goes_on], target[goes_on], stop[goes_on]
        complete = pd.concat(stays, ignore_index=True).join(self.as_recorded(subjects), on="id")
        spells = self.recorded(rng, complete)
        weights = spells.assign(weight=spells.get("weight", 1.0)).groupby("id")["weight"].first()
        efficiency = weights.sum() ** 2 / (weights**2).sum() / complete["id"].nunique()
        watched = ((entry[:, None] <= GRID[::20]) & (GRID[::20] < end[:, None])).sum(axis=0)
        return self.read(spells), efficiency * np.minimum.accumulate(watched).repeat(20)[: len(GRID)]


def stretched(*points):
    """Return the clock that joins these points (u, t) by straight lines."""
    return lambda u: np.interp(u, *zip(*points, strict=True))


def far_censoring(rng, spells):
    """Add one subject whose end is a code for 'unknown'."""
    return pd.concat([spells, spells.head(1).assign(id=-1, to_state=np.nan, stop=9999.0)], ignore_index=True)


def coded_values(rng, spells):
    return spells.assign(x=spells["x"].mask(spells["id"] < 3, 99_999.0))


def weighted(draw):
    return lambda rng, spells: spells.assign(weight=draw(rng, spells["id"].max() + 1)[spells["id"]])


def case_cohort(rng, spells):
    """Keep all subjects with the second cause, and a third of the others."""
    weight = np.where(spells["to_state"] == 2, 1, 3)
    return spells.assign(weight=weight)[rng.random(len(spells)) * weight < 1]


def late(rng, x):
    return rng.uniform(-0.5, 1.2, len(x)).clip(min=0)


RECOVERY = {(0, 1): 0.8, (0, 2): 0.2, (1, 0): 0.7, (1, 2): 0.6}
SHAPES = [
    Shape("plain"),
    Shape("zeros", time_of=stretched((0, 0), (0.06, 0), (4, 1200))),
    Shape("early burst", time_of=stretched((0, 0), (0.25, 0.001), (4, 1000))),
    Shape("late burst", time_of=stretched((0, 0), (0.4, 365), (0.9, 365.5), (4, 3000))),
    Shape("tied burst", time_of=stretched((0, 0), (0.35, 30), (0.5, 30), (4, 365))),
    Shape("lull", time_of=stretched((0, 0), (0.5, 10), (0.502, 500), (4, 560))),
    Shape("heavy tail", time_of=lambda u: np.expm1(u) ** 4),
    Shape("steep ageing", time_of=lambda u: u**0.2),
    Shape("seconds", time_of=lambda u: 3e8 * u),
    Shape("far censoring", time_of=np.cbrt, recorded=far_censoring),
    Shape("coded x", effect=lambda x: np.sin(1.2 * x), recorded=coded_values),
    Shape("shifted x", measured=lambda x: 1.7e9 + 10 * x),
    Shape("small x", measured=lambda x: 1e-9 * x),
    Shape("skewed x", measured=lambda x: np.exp(2 * x)),
    Shape("x mostly 0", effect=lambda x: (x - 0.5).clip(0), measured=lambda x: (x - 0.5).clip(0)),
    Shape("strong x", effect=lambda x: 2 * x),
    Shape("late entry", entry=late),
    Shape("age scale", time_of=lambda u: 40 + np.log1p(20 * u) / 0.09, entry=late),
    Shape("censoring by x", end=lambda rng, x: 0.2 + rng.exponential(3 * np.exp(-0.4 * x))),
    Shape("counts as weights", recorded=weighted(lambda rng, n: rng.integers(1, 5, n))),
    Shape("survey weights", recorded=weighted(lambda rng, n: rng.lognormal(7, 0.8, n))),
    Shape("small weights", recorded=weighted(lambda rng, n: rng.uniform(0, 2 / n, n))),
    Shape("case-cohort", recorded=case_cohort),
    Shape("rare cause", rates={(0, 1): 0.9, (0, 2): 0.002}),
    Shape("rare events", n=50_000, rates={(0, 1): 0.004, (0, 2): 0.002}),
    Shape("recovery", rates=RECOVERY),
    Shape("recovery, heavy tail", rates=RECOVERY, time_of=lambda u: np.expm1(u) ** 3),
    Shape("tiny", n=60),
    Shape("small", n=400),
    Shape("large", n=150_000),
    Shape("large, zeros", n=100_000, time_of=stretched((0, 0), (0.06, 0), (4, 1200))),
]


def probabilities(Q):
    """Return P(0, u) from state 0 on the grid: (subjects, grid, states)."""
    step, P = expm(Q * GRID[1]), [np.eye(Q.shape[1])[[0] * len(Q)]]
    for _ in GRID[1:]:
        P.append(np.einsum("ia,iab->ib", P[-1], step))
    return np.stack(P, axis=1)


def binomial(p, m):
    """Return the standard error of a proportion, which allows for one event more where few are expected."""
    return np.sqrt((p * (1 - p)).clip(0) / m + 1 / m**2)


def integral(values, clock):
    """Integrate (subjects, grid, any) by the trapezium rule, up to each time that is asked for."""
    areas = (values[:, 1:] + values[:, :-1]) / 2 * np.diff(clock)[:, None]
    return areas.cumsum(axis=1)[:, np.subtract(ASKED, 1)]


def comparisons(shape, model, watched):
    """Yield each query's name and frame, and its truth and standard error by subject, time and state or transition."""
    clock, Q = shape.time_of(GRID), shape.generators(PROFILES)
    P, times, everybody = probabilities(Q), clock[ASKED], watched[:, None]
    m, hazards = PROFILE_SHARE * everybody, model.predict(shape.as_recorded(PROFILES))
    first = {"from_state": 0}
    yield "P(0, t)", hazards.transition_probabilities(times, **first), P[:, ASKED], binomial(P, m)[:, ASKED]
    yield "time in state", hazards.time_in_state(times, **first), integral(P, clock), integral(binomial(P, m), clock)

    leaving = -Q[:, None, 0, :1]
    survival = np.exp(-leaving * GRID[ASKED, None])
    cif = (1 - survival) * Q[:, None, 0, 1:] / leaving
    yield "survival", hazards.survival(times, **first), survival, binomial(survival, m[ASKED])
    yield "cif", hazards.cif(times, **first), cif, binomial(cif, m[ASKED])

    sources, targets = np.array(sorted(shape.rates)).T
    counts = integral(P[..., sources] * Q[:, None, sources, targets], GRID)
    yield "counts", hazards.expected_transitions(times, **first), counts, np.sqrt(counts / m[ASKED] + m[ASKED] ** -2.0)

    mean = probabilities(shape.generators(POPULATION)).mean(axis=0, keepdims=True)
    averaged = model.predict(shape.as_recorded(POPULATION)).transition_probabilities(times, by=[], **first)
    yield "mean", averaged, mean[:, ASKED], binomial(mean, everybody)[:, ASKED]

    later = [each for each in ASKED if each > LANDMARK]
    ahead = P[:, np.subtract(later, LANDMARK)]
    records = shape.as_recorded(PROFILES).assign(
        id=PROFILES.index, from_state=0, to_state=np.nan, start=clock[0], stop=clock[LANDMARK]
    )
    forecast = model.forecast(records, clock[later] - clock[LANDMARK]).rename(columns={"horizon": "time"})
    yield "forecast", forecast, ahead, binomial(ahead, m[later] * P[:, LANDMARK, None, :1])


def errors(shape, learner, seed):
    """Return each query's largest error, in standard errors."""
    with warnings.catch_warnings(action="ignore", category=px.DataWarning):
        warnings.filterwarnings("error", "The fit expects")
        spells, watched = shape.draw(np.random.default_rng([seed, *shape.name.encode()]))
        model = px.HazardModel(learner, features=["x", "g"]).fit(spells)
        found = {}
        for name, frame, truth, se in comparisons(shape, model, watched):
            keys = [key for key in ("id", "time", "state", "cause", "transition") if key in frame]
            estimate = frame.sort_values(keys)["estimate"].to_numpy().reshape(truth.shape)
            found[name] = float(np.max(np.abs(estimate - truth) / se))
    return found


def worst(shape, learner):
    """Return the largest error and its query, and the number of data sets that it took."""

    def of_seed(seed):
        found = pd.Series(errors(shape, learner, seed)).fillna(np.inf)
        return found.max(), found.idxmax()

    first = of_seed(0)
    return (*first, 1) if first[0] <= MOST_ERRORS else (*sorted([first, of_seed(1), of_seed(2)])[1], 3)


def main(names):
    import sweep_steps
    from harness import show

    rows, failures = [], 0
    for shape in SHAPES:
        if not names or shape.name in names:
            rows.append({"Shape": shape.name, "Subjects": f"{shape.n:,}"})
            for label, learner in LEARNERS.items():
                try:
                    size, query, tries = worst(shape, learner)
                    cell, fails = f"{size:.1f} ({query}{', of three' * (tries > 1)})", size > MOST_ERRORS
                except (px.DataError, px.DataWarning) as error:
                    cell, fails = str(error), True
                rows[-1][label] = f"**{cell}**" if fails else cell
                failures += fails
    show(f"The largest error of any query, in standard errors; over {MOST_ERRORS} fails", rows)
    if in_steps := sweep_steps.errors(names):
        show(sweep_steps.TITLES[sweep_steps.errors], in_steps)
    return failures + sum(not row[label] <= sweep_steps.MOST_ERROR for row in in_steps for label in LEARNERS)


if __name__ == "__main__":
    sys.exit(bool(main(sys.argv[1:])))
