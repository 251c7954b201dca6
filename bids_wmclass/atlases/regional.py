"""Mean tensor measures in each region, and in the composites of the ReliefF paper."""

import re
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from bids_wmclass.atlases.naming import split_side
from bids_wmclass.atlases.reference import Atlas
from bids_wmclass.spatial import Image

MIN_COVERAGE = 0.8
"""A region with less of its volume in the scan's view has no values."""
MIN_TOTAL_COVERAGE = 0.9
TOTAL = "TOTAL"
WHOLE_CALLOSUM = "Corpus_callosum_whole"

_ASIDE = re.compile(r"[\s_]*\((includ|could|can[\s_]?not|a[\s_]part)[^)]*\)")
_CALLOSUM = re.compile(r".*corpus[\W_]*callosum.*|[gbs]cc", re.IGNORECASE)
_FORNIX_BODY = re.compile(r"(fornix|fx)([\W_]*(column|and|body|of|fornix|bilateral))*[\W_]*", re.IGNORECASE)


def classifier_regions(names: Iterable[str]) -> list[str]:
    """The rows that the `roi` analysis uses: all but the body of the fornix, which is too thin to be measured."""
    return [name for name in names if not _FORNIX_BODY.fullmatch(split_side(name)[0])]


def composite_regions(atlas: Atlas) -> dict[str, list[int]]:
    """The labels of the whole corpus callosum, of each left and right pair, and of TOTAL."""
    sided = {label: split_side(name) for label, name in atlas.regions.items()}
    callosum = [label for label, (stem, _) in sided.items() if _CALLOSUM.fullmatch(stem)]
    composites = {WHOLE_CALLOSUM: callosum} if len(callosum) > 1 else {}
    pairs: dict[str, dict[str, int]] = {}
    for label, (stem, side) in sided.items():
        pairs.setdefault(_ASIDE.sub("", stem), {})[side] = label
    composites |= {
        f"{stem}_bilateral": [pair["L"], pair["R"]] for stem, pair in pairs.items() if pair.keys() >= {*"LR"}
    }
    used = set(classifier_regions(atlas.regions.values()))
    composites[TOTAL] = [label for label, name in atlas.regions.items() if name in used]
    own = set(atlas.regions.values())
    return {name: parts for name, parts in composites.items() if parts and name not in own}


def regional_table(
    atlas: Atlas, labels: Image, maps: Mapping[str, Image], mask: Image, coverage: Mapping[int, float]
) -> pd.DataFrame:
    """Columns name, voxels, the mean of each map, and coverage; a row per region, then one per composite.

    `labels` is the atlas on the scan. The means are NaN where a region, or any part of a composite, is not covered
    well enough. TOTAL may lack whole regions, but no more than a tenth of its volume.
    """
    inside = (mask.data > 0) & (labels.data > 0)
    for image in maps.values():
        inside &= np.isfinite(image.data)
    found, length = labels.data[inside].astype(np.intp), max(atlas.regions) + 1
    voxels = np.bincount(found, minlength=length)
    sums = {measure: np.bincount(found, image.data[inside], length) for measure, image in maps.items()}
    volumes = np.bincount(atlas.labels.data[atlas.labels.data > 0], minlength=length).clip(1)
    rows = []
    for name, parts in ({name: [label] for label, name in atlas.regions.items()} | composite_regions(atlas)).items():
        shares, count = [coverage[label] for label in parts], int(voxels[parts].sum())
        share = float(np.average(shares, weights=volumes[parts]))
        usable = count > 0 and (share >= MIN_TOTAL_COVERAGE if name == TOTAL else min(shares) >= MIN_COVERAGE)
        means = {measure: total[parts].sum() / count if usable else np.nan for measure, total in sums.items()}
        rows.append({"name": name, "voxels": count, **means, "coverage": share})
    return pd.DataFrame(rows)
