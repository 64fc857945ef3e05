"""Tensor smooths against mgcv, on one cause of a fifth of workload A."""

from harness import race, read_a, timed, timed_in_r
from workloads import workload_a

import pexreduce as px

FORMULAS = {"te(time, x0) + x1": "te(time, x0) + x1", "s(time) + te(x0, x1)": "s(time, bs = 'cr') + te(x0, x1)"}


def main(n=20_000):
    frame = workload_a(n)[["duration", "event", "x0", "x1"]]
    spells = read_a(frame.assign(event=(frame["event"] == 1) * 1))
    for formula, in_r in FORMULAS.items():
        own, model = timed(lambda formula=formula: px.HazardModel(px.GLM(formula), px.Expander(50)).fit(spells))
        table, seconds = model.expander_.transform(spells), {"pexreduce": own}
        for discrete in ("TRUE", "FALSE"):
            work = f"bam(event ~ {in_r}, poisson, d, offset = offset, discrete = {discrete})"
            seconds[f"mgcv::bam(discrete = {discrete}), table given"] = timed_in_r(table, "library(mgcv)", work, 1)
        race(f"`{formula}` for {n:,} subjects, or {len(table):,} rows", seconds)


if __name__ == "__main__":
    main()
