"""Reference images and labels, with their licences."""

from bids_wmclass.atlases.embedded import EMBEDDED_ATLASES, embedded_atlas, embedded_template, tissue_maps
from bids_wmclass.atlases.naming import readable_name
from bids_wmclass.atlases.reference import Atlas, Template

__all__ = [
    "EMBEDDED_ATLASES",
    "Atlas",
    "Template",
    "embedded_atlas",
    "embedded_template",
    "readable_name",
    "tissue_maps",
]
