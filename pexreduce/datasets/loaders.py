"""One loader for each bundled file."""

from importlib.resources import files

import pandas as pd


def _load(name: str) -> pd.DataFrame:
    with files(__package__).joinpath(f"{name}.csv").open("rb") as file:
        return pd.read_csv(file)


def load_prothr() -> pd.DataFrame:
    """Load a trial of prednisone in 488 patients with liver cirrhosis.

    From the R package mstate, GPL (>= 2).

    Returns
    -------
    DataFrame
        In mstate's long form, with time in days. States: 1 normal prothrombin, 2 low prothrombin, 3 death.

    Examples
    --------
    >>> px.datasets.load_prothr().shape
    (2152, 8)
    """
    return _load("prothr")


def load_ebmt4() -> pd.DataFrame:
    """Load the course of 2,279 patients after a bone marrow transplant.

    From the R package mstate, GPL (>= 2).

    Returns
    -------
    DataFrame
        One row a patient, with time in days. Each of `rec` (recovery), `ae` (adverse event), `recae` (both), `rel`
        (relapse) and `srv` (death) has a status column ending in ``.s``.

    Examples
    --------
    >>> px.datasets.load_ebmt4().shape
    (2279, 15)
    """
    return _load("ebmt4")


def load_mgus2() -> pd.DataFrame:
    """Load the follow-up of 1,384 patients with monoclonal gammopathy.

    From the R package survival, LGPL (>= 2).

    Returns
    -------
    DataFrame
        One row a patient, with time in months: `ptime` and `pstat` for progression, `futime` and `death` for death.

    Examples
    --------
    >>> px.datasets.load_mgus2().shape
    (1384, 11)
    """
    return _load("mgus2")


def load_abortion() -> pd.DataFrame:
    """Load the outcomes of 1,186 pregnancies, observed from a late entry.

    From the R package etm, MIT.

    Returns
    -------
    DataFrame
        `entry` and `exit` in weeks; `group` 1 if exposed to coumarin derivatives; `cause` 1 induced abortion, 2 live
        birth, 3 spontaneous abortion. Nobody is censored.

    Examples
    --------
    >>> px.datasets.load_abortion().shape
    (1186, 5)
    """
    return _load("abortion")


def load_heart() -> pd.DataFrame:
    """Load the survival of 103 patients on the Stanford heart transplant waiting list.

    From the R package survival, LGPL (>= 2).

    Returns
    -------
    DataFrame
        Start-stop rows, with time in days. `transplant` changes over time, and `age` is in years over 48.

    Examples
    --------
    >>> px.datasets.load_heart().shape
    (172, 8)
    """
    return _load("heart")


def load_cgd() -> pd.DataFrame:
    """Load the repeated infections of 128 patients with chronic granulomatous disease.

    From the R package survival, LGPL (>= 2).

    Returns
    -------
    DataFrame
        Start-stop rows (`tstart`, `tstop`, `status`), with time in days, from a trial of gamma interferon.

    Examples
    --------
    >>> px.datasets.load_cgd().shape
    (203, 16)
    """
    return _load("cgd")


def load_cav() -> pd.DataFrame:
    """Load the examinations of 622 heart transplant recipients for cardiac allograft vasculopathy.

    From the R package msm, GPL (>= 2).

    Returns
    -------
    DataFrame
        One row a visit of patient `PTNUM`, at `years` after the transplant. States: 1 no disease, 2 mild or moderate,
        3 severe, 4 death, which is dated. `dage` is the donor's age.

    Examples
    --------
    >>> px.datasets.load_cav().shape
    (2846, 8)
    """
    return _load("cav")


def load_survexp_us() -> pd.DataFrame:
    """Load the mortality of the population of the United States, for every fifth year from 1960 to 2010.

    From the R package survival, LGPL (>= 2).

    Returns
    -------
    DataFrame
        One row for each `age` (0 to 109), `year` and `sex` ("F" or "M"), with the `rate` of death per day.

    Examples
    --------
    >>> px.datasets.load_survexp_us().shape
    (2420, 4)
    """
    return _load("survexp_us")
