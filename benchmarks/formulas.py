"""From spells to a fitted formula model."""

import formulaic
import numpy as np
import statsmodels.api as sm
import survival
from glum import GeneralizedLinearRegressor
from harness import race, read_a, timed, timed_in_r
from workloads import END, workload_a

import pexreduce as px

EFFECTS = " + ".join(f"x{j}" for j in range(10))
FORMULA = f"bs(time, df=6) + {EFFECTS}"


def fit(formula, spells, intervals=50):
    return px.HazardModel(px.GLM(formula), px.Expander(np.linspace(0, END, intervals + 1))).fit(spells)


def main():
    frame = workload_a()
    spells, seconds = read_a(frame), {}
    seconds["pexreduce"], model = timed(lambda: fit(FORMULA, spells), 7)
    seconds["pexreduce, 1,000 intervals"] = timed(lambda: fit(FORMULA, spells, 1000))[0]
    seconds["pexreduce, x0 varies with time"] = timed(lambda: fit(f"{FORMULA} + x0:bs(time, df=6)", spells), 3)[0]
    by_cause = [frame.assign(status=(frame["event"] == cause) * 1) for cause in (1, 2, 3)]
    seconds["Python survival, coxph"] = timed(
        lambda: [survival.coxph(f"Surv(duration, status) ~ {EFFECTS}", each) for each in by_cause], 3
    )[0]
    seconds["R survival, coxph"] = timed_in_r(
        frame, "library(survival)", f"for (k in 1:3) coxph(Surv(duration, event == k) ~ {EFFECTS}, d)"
    )

    tables = [table for _, table in model.expander_.transform(spells).groupby("transition", observed=True)]
    X = np.asarray(formulaic.model_matrix(FORMULA, tables[0]))
    seconds["glum, design given"] = timed(
        lambda: [
            GeneralizedLinearRegressor(family="poisson").fit(X[:, 1:], each["event"], offset=each["offset"])
            for each in tables
        ],
        2,
    )[0]
    seconds["statsmodels, design given"], fits = timed(
        lambda: [
            sm.GLM(each["event"].to_numpy(), X, sm.families.Poisson(), offset=each["offset"].to_numpy())
            .fit()
            .params[-10:]
            for each in tables
        ],
        1,
    )
    assert np.allclose(np.ravel(fits), model.summary().query("term.str.startswith('x')")["estimate"], atol=1e-6)
    race("A spline baseline and 10 effects for each cause of workload A", seconds)

    tenth = read_a(workload_a(10_000))
    own, model = timed(lambda: fit(f"s(time) + {EFFECTS}", tenth))
    work = (
        f"for (part in split(d, d$cause)) bam(event ~ s(time, bs = 'cr') + {EFFECTS}, poisson, part, offset = offset, "
        "discrete = TRUE)"
    )
    race(
        "Penalised baselines on a tenth of workload A",
        {
            "pexreduce": own,
            "mgcv::bam(discrete = TRUE), table given": timed_in_r(
                model.expander_.transform(tenth), "library(mgcv)", work, 2
            ),
        },
    )


if __name__ == "__main__":
    main()
