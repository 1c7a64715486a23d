"""A small synthetic table with numeric, categorical, date and text columns, and missing values."""

import numpy as np
import pandas as pd

CITIES = ["Oslo", "São Paulo", "Rome"]
NOTES = [
    "paid on time, as always",
    'said "maybe"; then\nleft for good',
    "missed two payments this year",
    "no word from them",
]


def make_loan_table(n_samples=120, seed=0):
    """Return a data frame whose binary label, `outcome`, depends on the columns `Income`, `city` and `note`."""
    rng = np.random.default_rng(seed)
    income = rng.lognormal(8, 0.5, n_samples).round(2)
    city_codes = rng.integers(0, len(CITIES), n_samples)
    note_codes = rng.integers(0, len(NOTES), n_samples)
    noise = rng.logistic(size=n_samples) / 2
    child_counts = rng.integers(0, 4, n_samples)
    day_offsets = rng.integers(0, 999, n_samples).astype("m8[D]")
    risk = -2 * np.log(income / 3000) + (city_codes == 1) + 2 * (note_codes == 2) + noise
    is_income_missing = np.arange(n_samples) % 17 == 5
    return pd.DataFrame(
        {
            "Income": np.where(is_income_missing, np.nan, income),
            "children": child_counts,
            "city": np.array(CITIES)[city_codes],
            "since": (np.datetime64("2020-01-01") + day_offsets).astype(str),
            "note": np.array(NOTES)[note_codes],
            "outcome": np.where(risk > 1, "default", "paid"),
        }
    )
