import numpy as np
import pytest

from bids_wmclass.atlases import Atlas, embedded_atlas, embedded_template, readable_name, tissue_maps
from bids_wmclass.atlases.regional import classifier_regions, composite_regions, regional_table
from bids_wmclass.spatial import Image, sample


@pytest.mark.parametrize(("name", "count", "sided", "tissue"), [("AAL", 90, 90, 0), ("JHU", 48, 42, 1)])
def test_every_region_lies_on_its_named_side_and_on_its_tissue(name, count, sided, tissue):
    atlas = embedded_atlas(name)
    points, labels = atlas.labels.filled_points(), atlas.labels.data[atlas.labels.data > 0]
    assert list(atlas.regions) == np.unique(labels).tolist() == list(range(1, count + 1))
    signs = {label: {"_L": -1, "_R": 1}.get(region[-2:]) for label, region in atlas.regions.items()}
    shares = [np.mean(points[labels == label, 0] * sign >= 0) for label, sign in signs.items() if sign]
    assert len(shares) == sided
    assert min(shares) > 0.85
    assert sample(tissue_maps(), points).mean(axis=0)[tissue] > (0.57, 0.77)[tissue]


def test_jhu_is_not_mirrored_with_its_names_swapped():
    """The atlas has the left cingulum larger than the right."""
    atlas = embedded_atlas("JHU")
    sizes = dict(zip(atlas.regions.values(), np.bincount(atlas.labels.data.ravel())[1:], strict=True))
    assert sizes["Cingulum_cingulate_gyrus_L"] > 1.1 * sizes["Cingulum_cingulate_gyrus_R"]


def test_the_template_is_symmetric_and_in_the_usual_units():
    template = embedded_template()
    np.testing.assert_allclose(template.fa.data, template.fa.data[::-1], atol=0.005)
    assert 0.7 < template.fa.data.max() < 1
    assert 0.7e-3 < np.median(template.md.data[template.mask.data]) < 1e-3
    assert np.median(tissue_maps().data.sum(axis=-1)[template.mask.data]) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("region", "words"),
    [
        ("Frontal_Inf_Orb_R", "Right inferior orbital frontal"),
        ("Cingulum_Ant_L", "Left anterior cingulate"),
        ("Genu_of_corpus_callosum", "Genu of corpus callosum"),
        ("Left-Putamen", "Left putamen"),
    ],
)
def test_names_are_put_into_words(region, words):
    assert readable_name(region) == words


def test_jhu_has_the_papers_composites_and_the_classifier_leaves_out_the_fornix_body():
    atlas = embedded_atlas("JHU")
    composites = composite_regions(atlas)
    assert len(composites) == 1 + 21 + 1
    assert composites["Corpus_callosum_whole"] == [3, 4, 5]
    assert composites["Uncinate_fasciculus_bilateral"] == [46, 45]
    assert set(atlas.regions) - set(composites["TOTAL"]) == {6}
    names = [*atlas.regions.values(), *composites]
    assert set(names) - set(classifier_regions(names)) == {"Fornix_column_and_body"}


def small_table(coverage, mask=(1, 1, 1, 1, 1, 1), shift=0.0):
    labels, fa, mask = (
        Image(np.reshape(values, (-1, 1, 1)), np.eye(4))
        for values in ([1, 1, 1, 7, 3, 0], [0.2, 0.3, 0.4, 0.7, 0.9, 1.0], mask)
    )
    atlas = Atlas("x", labels, {1: "A_L", 3: "Fornix", 7: "A_R"}, {})
    return regional_table(atlas, labels, {"fa": fa}, mask, coverage, lambda points: points + (shift, 0, 0)).set_index(
        "name"
    )


def test_composites_are_means_over_voxels():
    table = small_table({1: 1, 3: 1, 7: 1})
    assert table.fa.to_dict() == pytest.approx(
        {"A_L": 0.3, "Fornix": 0.9, "A_R": 0.7, "A_bilateral": 0.4, "TOTAL": 0.4}
    )
    assert table.voxels.tolist() == [3, 1, 1, 4, 4]


def test_means_follow_the_atlas_between_voxels_and_ignore_what_is_outside_the_mask():
    table = small_table({1: 1, 3: 1, 7: 1}, mask=(1, 1, 1, 1, 1, 0), shift=0.25)
    assert table.fa[["A_R", "Fornix"]].tolist() == pytest.approx([0.75, 0.9])


def test_regions_that_are_not_covered_are_missing():
    table = small_table({1: 1, 3: 1, 7: 0.4}, mask=(1, 1, 1, 1, 0, 1))
    assert table.fa.dropna().index.tolist() == ["A_L"]
    assert table.coverage["TOTAL"] == pytest.approx(0.85)
