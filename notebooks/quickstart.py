"""Fit a boosted multi-state model to the prothr trial, and compare it with Aalen-Johansen.

Usage: python notebooks/quickstart.py [picture.png]
"""

import sys

import numpy as np
import pandas as pd

import pexreduce as px

spells = px.datasets.load_prothr().pipe(px.from_mstate)
print(px.transition_summary(spells), end="\n\n")

model = px.HazardModel(px.LightGBM(), features=["treat"]).fit(spells)
hazards = model.predict(pd.DataFrame({"treat": ["Placebo", "Prednisone"]}))

years = [365, 1825, 3650]
boosted = hazards.transition_probabilities(years, from_state=1, by="treat")
empirical = px.aalen_johansen(spells, years, from_state=1, by="treat")
print(boosted.assign(aalen_johansen=empirical["estimate"]).round(3).to_string(index=False))

days, names = np.arange(0, 3651, 10), {"state": {1: "normal prothrombin", 2: "low prothrombin", 3: "dead"}}
axes = px.plot(
    hazards.transition_probabilities(days, from_state=1, by="treat").replace(names),
    reference=px.aalen_johansen(spells, days, from_state=1, by="treat").replace(names),
    ylabel="probability",
)
path = sys.argv[1] if len(sys.argv) > 1 else "quickstart.png"
axes[0].figure.savefig(path, dpi=110)
print(f"\nThe picture is in {path}.")
