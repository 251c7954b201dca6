"""The settings of tracking. Apart from the code, so that the command line reads its defaults cheaply."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrackingSettings:
    """Lengths are millimetres."""

    seed_fa: float = 0.45
    stop_fa: float = 0.25
    min_length: float = 20.0
    max_length: float = 400.0
    step: float = 1.0
    angle: float = 45.0
    """The sharpest turn in one step, in degrees."""
    seed_density: float = 1.0
    """Seeds per mm³."""
