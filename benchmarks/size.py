"""How often each test rejects at 5%: in 1,000 simulated studies where its hypothesis is true, and 100 where it is not.

Each study takes a generator and an `effect` of 0 or 1, and returns p-values by (test, case).
With --folder, p-values are saved as they come, and a later run goes on from there.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import show

import pexreduce as px

RATIO, TERMS, PROPORTIONAL, ORDER = "likelihood_ratio_test", "test_terms", "test_proportionality", "order_effect"


def fit(formula, spells, cluster=False, **options):
    return px.HazardModel(px.GLM(formula, cluster), px.Expander(15, **options)).fit(spells)


def ratio(small, large):
    return px.likelihood_ratio_test(small, large)["p_value"]


def covariates(rng, n, effect):
    """`g` and `x` always matter. With an effect, `z` and `c` do too, and `x` is curved."""
    frame = pd.DataFrame(
        {
            "g": rng.choice(["a", "b"], n),
            "x": rng.normal(size=n),
            "z": rng.uniform(-2, 2, n),
            "c": rng.choice(list("pqr"), n),
        }
    )
    extra = 0.2 * np.sin(1.5 * frame["z"]) + 0.3 * (frame["c"] == "q") + 0.12 * frame["x"] ** 2
    return frame, np.exp(0.4 * (frame["g"] == "b") + 0.3 * frame["x"] + effect * extra).to_numpy()


def survival(rng, effect, n=400, spread=1.0, step=None, weight=None):
    """Weibull times, about 30% censored. With an effect, the shape differs by `g`."""
    frame, risk = covariates(rng, n, effect)
    times = (rng.exponential(size=n) / risk / spread) ** (1 / (1.3 + 0.4 * effect * (frame["g"] == "b").to_numpy()))
    ends = rng.uniform(0, 2.5, n)
    if step:
        times, ends = np.ceil(times / step) * step, np.ceil(ends / step) * step
    frame = frame.assign(t=np.minimum(times, ends), event=(times <= ends) * 1, w=weight)
    return px.from_competing_risks(frame, time="t", event="event", case_weight=None if weight is None else "w")


def recurrent(rng, effect, sd, n=300):
    """A Poisson process with a log-normal frailty. With an effect, its trend differs by `g`."""
    frame, risk = covariates(rng, n, effect)
    ids = np.repeat(np.arange(n), rng.poisson(1.5 * risk * rng.lognormal(0, sd, n)))
    times = rng.random(len(ids)) ** (1 - 0.2 * effect * (frame["g"].to_numpy()[ids] == "b"))
    rows = pd.DataFrame({"id": np.r_[ids, 0:n], "stop": np.r_[times, np.ones(n)]}).sort_values(["id", "stop"])
    rows = rows.assign(event=(rows["stop"] < 1) * 1, start=rows.groupby("id")["stop"].shift(fill_value=0))
    return px.from_recurrent(rows.join(frame, on="id"), start="start", stop="stop", event="event")


def of_one_fit(model, spells, case):
    terms, trends = (
        each.set_index("term")["p_value"] for each in (model.test_terms(), model.test_proportionality(spells))
    )
    return {
        (TERMS, f"Three levels, {case}"): terms["c"],
        (TERMS, f"A smooth, {case}"): terms["s(z)"],
        (PROPORTIONAL, f"Two groups, {case}"): trends["g"],
        (PROPORTIONAL, f"Global, {case}"): trends["global"],
    }


def independent(rng, effect):
    """With an effect, the 12 centres differ too."""
    centre = np.arange(400) % 12
    spells = survival(rng, effect, spread=rng.lognormal(0, 0.25 * effect, 12)[centre]).assign(centre=centre)
    base, whole = fit("s(time) + g + x", spells), fit("s(time) + g + x + c + s(z)", spells)
    additions = {
        "s(time, by=g) + x": "A baseline for each group",
        "s(time) + g + s(x)": "A line becomes a smooth",
        "s(time) + g + x + re(centre)": "`re(centre)` is added, 12 centres",
    }
    return {
        **{(RATIO, case): ratio(base, fit(formula, spells)) for formula, case in additions.items()},
        (RATIO, "Three levels and a smooth"): ratio(base, whole),
        **of_one_fit(whole, spells, "independent subjects"),
    }


def few_events(rng, effect):
    spells = survival(rng, effect, n=100)
    base = fit("s(time) + g + x", spells)
    return {
        (RATIO, "A baseline for each group, 100 subjects"): ratio(base, fit("s(time, by=g) + x", spells)),
        (RATIO, "Three levels, 100 subjects"): ratio(base, fit("s(time) + g + x + c", spells)),
    }


def weighted(rng, effect):
    spells = survival(rng, effect, weight=rng.uniform(0.5, 3, 400))
    return of_one_fit(fit("s(time) + g + x + c + s(z)", spells), spells, "case weights")


def in_steps(rng, effect):
    spells = survival(rng, effect, step=0.25)
    base, whole = (fit(f"interval + g + x{more}", spells, step=0.25) for more in ("", " + c + s(z)"))
    return {(RATIO, "Three levels and a smooth, in steps"): ratio(base, whole), **of_one_fit(whole, spells, "in steps")}


def clustered(rng, effect):
    spells = recurrent(rng, effect, 0.5)
    return of_one_fit(fit("s(time) + g + x + c + s(z)", spells, cluster=True), spells, "`cluster=True`")


def frailty(rng, effect):
    spells = recurrent(rng, effect, 0.5)
    base, whole = (fit(f"time + g + x + re(id){more}", spells) for more in ("", " + c + s(z)"))
    return {
        (RATIO, "Three levels and a smooth, with `re(id)`"): ratio(base, whole),
        **of_one_fit(whole, spells, "`re(id)`"),
    }


def frailty_added(rng, effect):
    spells = recurrent(rng, 0, 0.25 * effect)
    return {(RATIO, "`re(id)` is added"): ratio(fit("g + x", spells), fit("g + x + re(id)", spells))}


def order_tests(stays, transition, case, formula=None):
    rows = pd.concat(
        pd.DataFrame({"id": range(len(stop)), "from_state": source, "to_state": target, "start": start, "stop": stop})
        for source, target, start, stop in stays
    )
    found = px.order_effect(px.from_spells(rows, censored=[]), px.history.Previous(), transition, ("A", "B"), formula)
    return {(ORDER, case): found.p_value, (f"{ORDER}, duration", case): found.duration_p_value}


def later_arrival(rng, effect, n=400):
    """The rate rises with the time since the origin, and the path through B is three times as slow."""
    via, first = rng.choice(["A", "B"], n), rng.exponential(1, n)
    second = first + rng.exponential(np.where(via == "A", 1, 3))
    wait = np.sqrt(second**2 + rng.exponential(8, n)) - second
    end = second + wait * np.where(via == "A", 0.75 * wait**-0.2, 1) ** effect
    stays = [("0", via, 0.0, first), (via, "AB", first, second), ("AB", "D", second, end)]
    return order_tests(stays, ("AB", "D"), "One order arrives later")


def repeated_stays(rng, effect, formula=None, n=150):
    """Each subject passes through S four times, at its own rate and mostly by its own route."""
    risk, habit, now, stays = rng.lognormal(0, 0.6, n), rng.beta(0.3, 0.3, n), np.zeros(n), []
    for _ in range(4):
        via = np.where(rng.random(n) < habit, "A", "B")
        wait = (rng.exponential(size=n) * np.where(via == "A", 0.75, 1) ** effect / risk) ** (
            1 - 0.15 * effect * (via == "A")
        )
        first, second, end = now + np.cumsum([*rng.exponential(size=(2, n)), wait], axis=0)
        stays, now = [*stays, ("0", via, now, first), (via, "S", first, second), ("S", "0", second, end)], end
    return order_tests(
        stays, ("S", "0"), "Repeated stays under frailty" + (f", `{formula}`" if formula else ""), formula
    )


def repeated_stays_with_frailty(rng, effect):
    return repeated_stays(rng, effect, "re(id)")


STUDIES = {
    each.__name__: each
    for each in (
        *(independent, few_events, weighted, in_steps, clustered, frailty, frailty_added),
        *(later_arrival, repeated_stays, repeated_stays_with_frailty),
    )
}


def p_values(name, effect, n_studies, folder, deadline):
    """Return those of the saved studies, and of as many more as are wanted and there is time for."""
    path = Path(folder, f"{name}-{effect}.jsonl")
    with path.open("a", buffering=1) as file:
        for seed in range(len(path.read_text().splitlines()), n_studies):
            if time.monotonic() > deadline:
                break
            found = STUDIES[name](np.random.default_rng([*name.encode(), effect, seed]), effect)
            print(json.dumps(list(found.items())), file=file)
    studies = map(json.loads, path.read_text().splitlines())
    found = pd.DataFrame([{tuple(key): value for key, value in each} for each in studies])
    assert found.notna().all(axis=None), found.isna().sum()
    return found


def main(names, studies, folder, seconds):
    rows, deadline = [], time.monotonic() + seconds
    for name in names:
        other, null = p_values(name, 1, studies // 10, folder, deadline), p_values(name, 0, studies, folder, deadline)
        rows += [
            {"Test": key[0], "Case": key[1], "Null studies": len(null), "Size (%)": 100 * (null[key] < 0.05).mean()}
            | {"Other studies": len(other), "Power (%)": 100 * (other[key] < 0.05).mean()}
            for key in null
        ]
    show("Rejections at 5%", sorted(rows, key=lambda row: row["Test"]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        parser = argparse.ArgumentParser(description=__doc__)
        parser.add_argument("names", nargs="*", default=list(STUDIES), help=", ".join(STUDIES))
        parser.add_argument("--studies", type=int, default=1000, help="how many where the hypothesis is true")
        parser.add_argument("--folder", default=scratch)
        parser.add_argument("--seconds", type=float, default=np.inf, help="stop after this long")
        main(**vars(parser.parse_args()))
