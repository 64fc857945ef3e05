"""Simulated data with known answers. Nothing here uses pexreduce."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

SHAPES, SCALES = np.array([0.8, 1.0, 1.5]), np.array([12.0, 8.0, 6.0])
END = 10.0


def covariates(n, p, rng):
    return pd.DataFrame(rng.standard_normal((p, n)).T, columns=[f"x{j}" for j in range(p)])


def _risks_a(X):
    return np.exp(
        X.to_numpy() @ np.random.default_rng(X.shape[1]).normal(0, 0.8 / np.sqrt(X.shape[1]), (X.shape[1], 3))
    )


def workload_a(n=100_000, p=10, seed=0):
    """Three Weibull causes with proportional hazards, normal covariates, and follow-up of up to 10."""
    rng = np.random.default_rng(seed)
    X = covariates(n, p, rng)
    latent = SCALES * (rng.exponential(size=(n, 3)) / _risks_a(X)) ** (1 / SHAPES)
    censored = np.minimum(rng.exponential(15, n), END)
    first = latent.min(axis=1)
    return X.assign(
        id=np.arange(n),
        duration=np.minimum(first, censored),
        event=np.where(first < censored, latent.argmin(axis=1) + 1, 0),
    )


def true_cif(cumulative_hazard, times):
    """Integrate cumulative hazards, a function from times to (subjects, causes, times), on a fine grid."""
    grid = np.union1d(np.linspace(0, 1, 600) ** 3 * times[-1], times)
    hazards = cumulative_hazard(grid)
    steps, survival = np.diff(hazards), np.exp(-hazards.sum(axis=1, keepdims=True))
    gains = -np.diff(survival) * steps / steps.sum(axis=1, keepdims=True).clip(min=1e-300)
    return gains.cumsum(axis=2)[..., np.searchsorted(grid, times) - 1]


def true_cif_a(X, times):
    return true_cif(lambda t: _risks_a(X)[..., None] * (t / SCALES[:, None]) ** SHAPES[:, None], times)


B_TRANSITIONS = [(0, 1), (0, 2), (1, 0), (1, 2)]
B_CUTS = np.linspace(0, END, 51)


def workload_b(n, seed=0):
    """Illness-death with recovery: rates of shape (subjects, transitions, 50 intervals)."""
    middle = (B_CUTS[1:] + B_CUTS[:-1]) / 2
    baseline = np.array(
        [0.3 * np.exp(-0.1 * middle), 0.04 + 0.01 * middle, 0.8 * np.exp(-0.25 * middle), 0.1 + 0.03 * middle]
    )
    return np.exp(np.random.default_rng(seed).normal(0, 0.4, (n, 4, 1))) * baseline


@dataclass(frozen=True)
class Scenario:
    """Log-rates as a function of the covariates (columns x0 to x7) and of time, for each transition."""

    transitions: list
    log_rates: object
    late_entry: bool = False

    STEPS = 200

    def rates(self, X, time):
        return np.exp(np.broadcast_arrays(*self.log_rates(X.to_numpy().T, time), np.zeros(len(X)))[:-1])

    def draw(self, n, seed):
        """Return spells, simulated in steps with rates held at the middle of each."""
        rng, width = np.random.default_rng(seed), END / self.STEPS
        X = covariates(n, 8, rng)
        source, target = np.array(self.transitions).T
        state, since, events = np.zeros(n, dtype=int), np.zeros(n), []
        for step in range(self.STEPS):
            rates, now, going = self.rates(X, (step + 0.5) * width), np.full(n, step * width), np.arange(n)
            while len(going):
                waits = np.where(
                    source[:, None] == state[going],
                    rng.exponential(size=(len(source), len(going))) / rates[:, going],
                    np.inf,
                )
                now[going] += waits.min(axis=0)
                moves = now[going] < (step + 1) * width
                going, reached = going[moves], target[waits.argmin(axis=0)[moves]]
                events.append((going, state[going], reached, since[going], now[going]))
                state[going], since[going] = reached, now[going]
        alive = np.flatnonzero(np.isin(state, source))
        events.append((alive, state[alive], np.full(len(alive), -1), since[alive], np.full(len(alive), END)))
        who, left, entered, start, stop = map(np.concatenate, zip(*events, strict=True))
        entry = (rng.uniform(-3, 4, n).clip(min=0) * self.late_entry)[who]
        end = entry + rng.exponential(15, n)[who]
        spells = pd.DataFrame(
            {
                "id": who,
                "from_state": left,
                "to_state": np.where((entered >= 0) & (stop <= end), entered, np.nan),
                "start": np.maximum(start, entry),
                "stop": np.minimum(stop, end),
            }
        )
        return spells[spells["start"] < spells["stop"]].join(X, on="id")

    def truth(self, X, times):
        """Return the probabilities from state 0, (subjects, states, times), by Runge-Kutta steps."""
        source, target = np.array(self.transitions).T
        change = np.eye(target.max() + 1)[:, target] - np.eye(target.max() + 1)[:, source]
        p, found, width = np.outer(np.eye(len(change))[0], np.ones(len(X))), [], END / self.STEPS
        for step in range(self.STEPS):
            amounts = self.rates(X, (step + 0.5) * width) * width
            parts = int(4 * amounts.sum(axis=0).max()) + 1
            for _ in range(parts):
                term = p
                for order in range(1, 5):
                    term = change @ (term[source] * amounts) / (parts * order)
                    p = p + term
            found.append(p)
        return np.array(found)[np.round(np.asarray(times) / width).astype(int) - 1].T


TWO, THREE = [(0, 1), (0, 2)], [(0, 1), (0, 2), (0, 3)]

# The boosters' defaults were chosen on these.
TUNING = {
    "linear": Scenario(
        TWO,
        lambda x, t: [
            -2.8 + 0.5 * x[0] - 0.3 * x[1] + 0.2 * x[2] + 0.1 * t,
            -2.5 + 0.4 * x[1] + 0.3 * x[3] - 0.2 * np.log(t),
        ],
    ),
    "interactions": Scenario(
        TWO,
        lambda x, t: [
            -2.8 + 0.7 * np.tanh(x[0] * x[1]) + 0.8 * (x[2] > 0.5) * (x[3] > 0),
            -2.6 + 0.6 * np.sin(2 * x[0]) + 0.5 * x[4] * (x[5] > 0),
        ],
    ),
    "crossing": Scenario(
        TWO,
        lambda x, t: [
            -2.5 + 0.8 * np.tanh(x[0]) * (1 - t / 3) + 0.3 * x[1],
            -3 + 0.1 * t + (x[2] > 0) * (t < 2) - 0.3 * x[0],
        ],
    ),
    "rare cause": Scenario(
        THREE,
        lambda x, t: [
            -2.3 + 0.4 * np.abs(x[0]) + 0.3 * x[1],
            -3 + 0.5 * x[2] + 0.3 * x[0] * np.sign(x[1]),
            -6.3 + 0.8 * x[3],
        ],
    ),
    "multi-state": Scenario(
        B_TRANSITIONS,
        lambda x, t: [
            -1.8 + 0.5 * x[0] + 0.5 * (x[1] * x[2] > 0),
            -3.6 + 0.1 * t + 0.4 * x[3],
            -1.2 - 0.4 * x[0] * (t < 4),
            -2.3 + 0.4 * x[3] + 0.15 * x[4] ** 2,
        ],
        True,
    ),
    "distance": Scenario(
        TWO,
        lambda x, t: [
            -1.6 - 0.8 * np.hypot(x[0] - 0.5, x[1] + x[2] / 2),
            -3.3 + 0.3 * np.log(t) + 0.25 * x[3:8].sum(axis=0),
        ],
    ),
    "products": Scenario(
        TWO,
        lambda x, t: [-2.7 + 0.4 * x[0] * x[1] + 0.3 * x[2], -2.8 + 0.25 * (x[3] * x[4] - x[5] * x[6]) + 0.2 * x[0]],
    ),
    "either or": Scenario(
        TWO,
        lambda x, t: [
            -2.9 + 0.8 * ((x[0] > 0) ^ (x[1] > 0.3)),
            -2.6 + 0.5 * np.sign(x[2]) * np.cos(1.5 * x[3]) + 0.3 * x[4],
        ],
    ),
}

# These played no part in that choice.
FRESH = {
    "thresholds": Scenario(
        THREE,
        lambda x, t: [
            -3.4 + 1.2 * (x[0] > 1) + 0.7 * (x[1] < -0.5) * (t > 3),
            -3 + 0.5 * np.maximum(x[2], x[3]),
            -3.5 + 0.15 * t - 0.4 * x[4],
        ],
    ),
    "waning effects": Scenario(
        TWO,
        lambda x, t: [
            -2.7 + (0.7 * x[0] + 0.5 * x[1]) * np.exp(-t / 3),
            -3.2 + 0.6 * np.cos(x[2] + t / 2) + 0.3 * x[5],
        ],
    ),
    "ridges": Scenario(
        TWO,
        lambda x, t: [
            -2.9 + 0.7 * np.abs(x[0] - x[1]) / (1 + 0.1 * t) - 0.3 * x[2],
            -3.1 + 0.9 * (x[3] + x[4] > 0.5) * (x[5] < 1) + 0.2 * x[6] * np.minimum(x[7], 0.5),
        ],
    ),
    "progressive": Scenario(
        [(0, 1), (0, 3), (1, 2), (1, 3), (2, 3)],
        lambda x, t: [
            -1.7 + 0.4 * x[0] * (1 + (x[1] > 0)),
            -4 + 0.5 * x[2],
            -1.6 + 0.5 * np.sin(x[3] * 1.5) - 0.05 * t,
            -3 + 0.5 * x[2],
            -1.8 + 0.3 * x[2] - 0.3 * np.abs(x[4]),
        ],
        True,
    ),
}


def hazardous_weibull(n, seed):
    from hazardous.data import make_synthetic_competing_weibull

    return make_synthetic_competing_weibull(n_samples=n, return_X_y=True, random_state=seed)


def true_cif_weibull(X, times):
    shapes, scales = X.to_numpy().reshape(len(X), -1, 2, 1).transpose(2, 0, 1, 3)
    return true_cif(lambda t: (t / scales) ** shapes, times)
