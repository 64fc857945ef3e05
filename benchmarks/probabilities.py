"""From rates to transition probabilities."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import in_release, race, read_a, show, timed
from scipy.linalg import expm
from workloads import B_CUTS, B_TRANSITIONS, END, Scenario, covariates, workload_a, workload_b

import pexreduce as px

TIMES = np.arange(1.0, 11)
LOOSE = [0.001, 0.002, 0.003]  # tolerances
CLOCKS = ["forward", "reset", "both"]
EFFECTS = " + ".join(f"x{j}" for j in range(8))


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
    import jact
    import jax.numpy as jnp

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
    routes = {"pexreduce": ours} | {f"pexreduce, `tolerance={each}`": partial(ours, tolerance=each) for each in LOOSE}
    routes |= {f"jact, warm, {10 * steps} steps": partial(solve, steps) for steps in (26, 30, 35, 40, 50, 100)}
    for name, route in routes.items():
        seconds[name], found = timed(route, 4 if "jact" in name else 40)
        errors[name] = np.abs(found - exact).max()
    seconds["Reading the grid alone"] = timed(lambda: expander.to_hazards(grid), 40)[0]
    race("Semi-Markov P(0, t) on workload B: 1,000 subjects, 10 times", seconds, Error=errors)


def simulated(transitions, n):
    """Return spells whose rates fall with time, and depend on two covariates."""

    def log_rates(x, time):
        levels = [-3.0 if b == np.max(transitions) else -0.7 if b > a else -1.2 for a, b in transitions]
        return [level - 0.05 * time + 0.3 * x[k % 2] for k, level in enumerate(levels)]

    return px.from_spells(Scenario(transitions, log_rates).draw(n, 0), transitions=transitions, censored=None)


def many_states(n_states=20, n_intervals=175):
    """A ladder with steps up and down, and death from every rung."""
    last = n_states - 1
    transitions = sorted({(a, b) for a in range(last) for b in (a + 1, max(a - 1, 0), last) if a != b})
    expander = px.Expander(np.linspace(0, END, n_intervals + 1), transitions=transitions)
    spells = simulated(transitions, 3000)
    # Start the subjects all along the ladder, so that every transition is seen.
    shift = spells["id"].astype(int) % last
    highest = spells[["from_state", "to_state"]].astype(float).replace(last, 0).max(axis=1).groupby(spells["id"])
    shift = np.minimum(shift, last - 1 - highest.transform("max"))
    ends = spells[["from_state", "to_state"]].astype(float)
    moved = spells.assign(**ends.where(ends == last, ends.add(shift, axis=0)).astype("Int64"))
    spells = px.from_spells(moved, transitions=transitions, censored=None)
    return px.HazardModel(px.GLM("time + x0 + x1"), expander).fit(spells)


def three_states(clock, formula):
    expander = px.Expander(B_CUTS, clock, np.linspace(0, END, 11) if clock == "both" else None, B_TRANSITIONS)
    return px.HazardModel(px.GLM(formula), expander).fit(simulated(B_TRANSITIONS, 2000))


def subjects(n):
    return covariates(n, 8, np.random.default_rng(1))


def mean(model, newdata, times=TIMES, **options):
    return model.predict(newdata).transition_probabilities(times, from_state=0, by=[], **options)


def queries(share):
    """Yield a name and a user's call. `share` scales the numbers of subjects down, for a trial."""
    n = {size: max(int(size * share), 2) for size in (100, 500, 10_000, 100_000)}
    yield f"Mean P(0, t): 20 states, 175 intervals, {n[100_000]:,}", partial(mean, many_states(), subjects(n[100_000]))

    two_clocks = three_states("both", f"s(time) + s(duration) + {EFFECTS}")
    yield f"Mean P(0, t) on two clocks, {n[500]:,}", partial(mean, two_clocks, subjects(n[500]))
    spells = simulated(B_TRANSITIONS, n[500])
    yield f"Forecasts on two clocks, {n[500]:,}", partial(two_clocks.forecast, spells, [1, 2, 3], extrapolate=True)
    yield f"`ci=` on a mean on two clocks, {n[100]:,}", partial(mean, two_clocks, subjects(n[100]), ci=0.95)

    for name, formula in (("2 effects", "s(time) + x0 + x1"), ("8 effects", f"s(time) + {EFFECTS}")):
        work = partial(mean, three_states("forward", formula), subjects(n[10_000]), ci=0.95)
        yield f"`ci=` on a mean, {name}, {n[10_000]:,}", work
    yield f"`ci=` on a mean, 8 effects, 50 times, {n[10_000]:,}", partial(work, times=B_CUTS[1:])
    reset = three_states("reset", f"s(duration) + {EFFECTS}")
    yield f"`ci=` on a mean on the reset clock, {n[10_000]:,}", partial(mean, reset, subjects(n[10_000]), ci=0.95)

    data = workload_a(5000, 8)
    causes, one = px.HazardModel(px.GLM(f"s(time) + {EFFECTS}")).fit(read_a(data)), subjects(1)
    yield "One subject's CIF", lambda: causes.predict(one).cif(TIMES[:-1])


def query_seconds(share):
    """Return each query's first time, its best time and its result. Quick queries are repeated more often."""
    found = {}
    for name, work in queries(share):
        first, _ = timed(work, 1)
        best, frame = timed(work, int(np.clip(3 / first, 1, 200)))
        found[name] = first, best, frame.filter(["estimate", "lower", "upper"]).to_numpy()
    return found


def against_release(share=1.0):
    now, before = query_seconds(share), in_release(query_seconds, share)
    rows = [
        {
            "Query, subjects": name,
            "First call, s": first,
            "Seconds": best,
            "0.2.0": before[name][1],
            "Ratio": before[name][1] / best,
            "Largest difference": np.abs(values - before[name][2]).max(),
        }
        for name, (first, best, values) in now.items()
    ]
    show("Queries on a fitted GLM, against release 0.2.0", rows)


def wait_for_first(clock, query, ci):
    """Return how much longer a process's first query takes than its second."""
    hazards = three_states(clock, "x0").predict(subjects(50))
    work = partial(getattr(hazards, query), TIMES[:3], from_state=0, by=[], ci=ci)
    return timed(work, 1)[0] - timed(work, 1)[0]


def compiling():
    rows, query = [], "transition_probabilities"
    cases = [("forward", "cif", None), *((clock, query, ci) for ci in (None, 0.95) for clock in CLOCKS)]
    for case in cases:
        command = [sys.executable, "-c", f"import probabilities; print(probabilities.wait_for_first{case})"]
        with tempfile.TemporaryDirectory() as cache:
            options = {"env": os.environ | {"NUMBA_CACHE_DIR": cache}, "cwd": Path(__file__).parent}
            waits = [float(subprocess.check_output(command, **options)) for _ in range(2)]
        labels = {"Clock": case[0], "Query": f"`{case[1]}`" + ", `ci=`" * bool(case[2])}
        rows.append(labels | {"After installing": waits[0], "In a later process": waits[1]})
    show("Seconds that the first query waits for compiled code", rows)


def main():
    markov()
    semi_markov()
    against_release()
    compiling()


if __name__ == "__main__":
    main()
