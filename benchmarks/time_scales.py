"""A smooth of attained age, and splitting on three scales. It needs R with Epi."""

import sys

import numpy as np
import pandas as pd
from harness import race, timed, timed_in_r

import pexreduce as px

AGES, YEARS, SINCE = np.arange(0, 111), np.arange(1960, 2041), np.arange(0, 21)


def registry(n):
    """Up to 20 years of follow-up, under Gompertz mortality."""
    rng = np.random.default_rng(0)
    age, sex = rng.uniform(40, 85, n), rng.integers(0, 2, n)
    death = 10 * np.log1p(10 * rng.exponential(size=n) * np.exp(-0.1 * (age - 60) - 0.4 * sex))
    end = rng.uniform(5, 20, n)
    columns = {"age": age, "diagnosed": rng.uniform(1980, 2005, n), "sex": sex, "bmi": rng.normal(25, 4, n)}
    return pd.DataFrame(columns | {"years": np.minimum(death, end), "dead": (death < end) * 1})


def read(frame):
    return px.from_competing_risks(frame, time="years", event="dead")


def attained_age(n):
    frame, expander = registry(n), px.Expander(scales={"attained": px.Scale("age")})
    for others in ("s(time) + sex", "s(time) + sex + bmi"):
        models = {
            "s(age)": px.HazardModel(px.GLM(f"s(age) + {others}")),
            "s(attained)": px.HazardModel(px.GLM(f"s(attained) + {others}"), expander),
        }
        seconds = {name: timed(lambda model=model: model.fit(read(frame)))[0] for name, model in models.items()}
        race(f"A smooth of age beside {others}, {n:,} subjects", seconds)


def three_scales(n):
    frame = registry(n)
    scales = {"attained": px.Scale("age", cuts=AGES), "year": px.Scale("diagnosed", cuts=YEARS)}
    own, table = timed(lambda: px.expand(read(frame), cuts=SINCE, scales=scales))
    work = (
        "x <- Lexis(entry = list(attained = age, year = diagnosed, since = 0), duration = years, exit.status = dead, "
        "data = d, notes = FALSE); x <- splitLexis(x, 0:110, 'attained'); x <- splitLexis(x, 1960:2040, 'year'); "
        f"x <- splitLexis(x, 0:20, 'since'); stopifnot(abs(nrow(x) - {len(table)}) < 10)"
    )
    race(
        f"Splitting {n:,} subjects by year on three scales, into {len(table):,} rows",
        {"pexreduce": own, "Epi::splitLexis": timed_in_r(frame, "library(Epi)", work, 2)},
    )


if __name__ == "__main__":
    size = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000
    attained_age(size)
    three_scales(size * 5 // 2)
