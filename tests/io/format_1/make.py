"""Writes the files of this folder. They were made by pexreduce 0.2.0, and are never made again."""

from pathlib import Path

import dask.dataframe as dd
import pandas as pd

import pexreduce as px


def frame():
    return pd.DataFrame(
        {
            "id": range(12),
            "state": pd.Categorical([2, 1, None] * 4, [3, 2, 1]),
            "mixed": pd.Categorical(["none", 1] * 6, [1, 2, "none"]),
            "grade": pd.Categorical(["low", "high"] * 6, ["low", "middle", "high"], ordered=True),
            "stop": [number / 4 for number in range(12)],
        }
    )


if __name__ == "__main__":
    px.to_parquet(frame(), Path(__file__).with_name("file.parquet"))
    px.to_parquet(dd.from_pandas(frame(), npartitions=3), Path(__file__).with_name("folder"))
