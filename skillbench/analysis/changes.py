"""What differs between two set-ups."""

from collections.abc import Mapping

import pandas as pd

from skillbench.analysis.grouping import TASK

FACETS = {
    "model": ("model_sha256", "model"),  # the first column that both sides have decides
    "engine": ("engine",),
    "back end": ("backend",),
    "model settings": ("pin_sha256",),
    "harness": ("agent_sha256", "agent"),
    "skills": ("skills_sha256", "skills"),
}

Setup = Mapping[str, str]


def setup_of(trials: pd.DataFrame) -> Setup:
    columns = (column for options in FACETS.values() for column in options)
    return {column: "+".join(sorted(set(trials[column].unique()) - {""})) for column in columns}


def differences(one: Setup, other: Setup) -> list[str]:
    found = []
    for facet, columns in FACETS.items():
        known = next((c for c in columns if one.get(c) and other.get(c)), None)
        if known is None and facet == "skills":  # where nothing is a set-up too
            known = "skills"
        if known and one.get(known, "") != other.get(known, ""):
            found.append(facet)
    is_implied = "model" in found or "engine" in found  # the pin's hash covers those
    return [facet for facet in found if not (is_implied and facet == "model settings")]


def differences_between(one: pd.DataFrame, other: pd.DataFrame) -> list[str]:
    ours, theirs = (set(side[TASK].itertuples(index=False, name=None)) for side in (one, other))
    return differences(setup_of(one), setup_of(other)) + ["tasks"] * (ours != theirs)
