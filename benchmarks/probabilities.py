"""From rates to transition probabilities."""

import jact
import jax.numpy as jnp
import numpy as np
import pandas as pd
from harness import race, timed
from scipy.linalg import expm
from workloads import B_CUTS, B_TRANSITIONS, workload_b

import pexreduce as px


def rates_grid(rates, clock="forward"):
    expander = px.Expander(B_CUTS, clock, transitions=B_TRANSITIONS)
    return expander, expander.grid(pd.DataFrame(index=range(len(rates)))).assign(rate=rates.ravel())


def by_expm(rates):
    generators = np.zeros((50, len(rates), 3, 3))
    for number, (source, target) in enumerate(B_TRANSITIONS):
        generators[:, :, source, target] = rates[:, number].T
        generators[:, :, source, source] -= rates[:, number].T
    steps = expm(generators * np.diff(B_CUTS)[:, None, None, None])
    for step in range(1, 50):
        steps[step] = steps[step - 1] @ steps[step]
    return steps.transpose(1, 2, 3, 0)


def markov():
    rates = workload_b(10_000)
    expander, grid = rates_grid(rates)
    slow, exact = timed(lambda: by_expm(rates), 2)
    seconds, errors = {}, {}
    for name, state, rows in (
        ("pexreduce, from state 0", 0, exact[:, 0]),
        ("pexreduce, from both states", None, exact[:, :2]),
    ):
        seconds[name], frame = timed(
            lambda state=state: expander.to_hazards(grid).transition_probabilities(B_CUTS[1:], from_state=state), 7
        )
        errors[name] = np.abs(frame["estimate"] - rows.ravel()).max()
    race(
        "P(0, t) on workload B: 10,000 subjects, 50 times", seconds | {"scipy.linalg.expm, batched": slow}, Error=errors
    )


def by_jact(rates):
    def intensity(number):
        return lambda t, d, rates: rates[:, number][:, jnp.clip((d[0] * 5).astype(int), 0, 49)]

    pairs = [(str(source), str(target)) for source, target in B_TRANSITIONS]
    model = jact.StateSpace(states=["0", "1", "2"], transitions=pairs).build(
        transitions={
            pair: lambda t, d, k=k, **given: intensity(k)(t, d, given["rates"]) for k, pair in enumerate(pairs)
        }
    )
    return lambda steps: (
        np.asarray(
            model.solve(
                initial="0", horizon=10, steps_per_unit=steps, record_every=steps, rates=jnp.asarray(rates)
            ).probability
        )[1:]
        .transpose(1, 2, 0)
        .ravel()
    )


def semi_markov():
    rates, times = workload_b(1000), np.arange(1.0, 11)
    (expander, grid), solve = rates_grid(rates, "reset"), by_jact(rates)

    def ours(**options):
        return expander.to_hazards(grid).transition_probabilities(times, from_state=0, **options)["estimate"].to_numpy()

    exact, seconds, errors = ours(tolerance=1e-8), {}, {}
    routes = {"pexreduce": ours, "pexreduce, `tolerance=1e-3`": lambda: ours(tolerance=1e-3)} | {
        f"jact, warm, {10 * steps} steps": lambda steps=steps: solve(steps) for steps in (20, 40, 100)
    }
    for name, route in routes.items():
        seconds[name], found = timed(route, 4)
        errors[name] = np.abs(found - exact).max()
    race("Semi-Markov P(0, t) on workload B: 1,000 subjects, 10 times", seconds, Error=errors)


def main():
    markov()
    semi_markov()


if __name__ == "__main__":
    main()
