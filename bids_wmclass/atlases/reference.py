"""Templates and the atlases that lie on them."""

from dataclasses import dataclass
from typing import Any

from bids_wmclass.spatial import Image


@dataclass(frozen=True, eq=False)
class Template:
    """What scans are registered to. All images share one grid; MD is in mm²/s."""

    name: str
    fa: Image
    md: Image | None
    mask: Image


@dataclass(frozen=True, eq=False)
class Atlas:
    """Integer labels in a template's world, on a grid of their own. 0 is no region."""

    name: str
    labels: Image
    regions: dict[int, str]
    description: dict[str, Any]
    """The content of atlas-NAME_description.json."""
    carried_from: Image | None = None
    """The original labels, where these were registered onto another template."""
