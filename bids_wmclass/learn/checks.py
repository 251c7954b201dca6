"""Checks of a method's settings."""

from collections.abc import Sequence

import numpy as np

from bids_wmclass.errors import UsageError


def require_positive(**settings: float | Sequence[float]) -> None:
    for name, value in settings.items():
        values = np.asarray(value, dtype=float)
        if not (values.size and np.all(np.isfinite(values) & (values > 0))):
            raise UsageError(f"{name} is {value}. Give numbers above 0.")


def require_several_folds(count: int) -> None:
    if count < 2:
        raise UsageError(f"inner_folds is {count}. Give 2 or more.")


def require_choice(name: str, value: str, allowed: Sequence[str]) -> None:
    if value not in allowed:
        raise UsageError(f"{name} is {value!r}. Choose from {', '.join(allowed)}.")
