import numpy as np
import pytest
import surface_distance
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from support import close

import kerasx
from kerasx.segmentation import lesion_distances

pytestmark = pytest.mark.filterwarnings("ignore:Please import .* from the `scipy.ndimage`")


def blobs(seed, shape, share=0.4):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1)
    return field > np.quantile(field, 1 - share)


@pytest.mark.parametrize("shape", [(12, 15), (7, 9, 8)])
@given(seed=st.integers(0, 10**6), sizes=st.tuples(*[st.sampled_from([0.7, 1.1, 3.3])] * 3))
def test_all_three_equal_deepmind_s(shape, seed, sizes):
    masks, spacing = (blobs(seed, shape), blobs(seed + 1, shape)), sizes[: len(shape)]
    found = surface_distance.compute_surface_distances(*masks, spacing)
    batch, options = [x[None, ..., None] for x in masks], {"surface": "area", "spacing": spacing}
    for percentile in 94.3, 100:
        expected = surface_distance.compute_robust_hausdorff(found, percentile)
        close(kerasx.hausdorff_distance(*batch, percentile=percentile, **options), expected)
    expected = surface_distance.compute_surface_dice_at_tolerance(found, 1.2)
    close(kerasx.surface_dice(*batch, tolerance=1.2, **options), expected)
    areas = [found[f"surfel_areas_{side}"].sum() for side in ("gt", "pred")]
    expected = np.average(surface_distance.compute_average_surface_distance(found), weights=areas)
    close(kerasx.average_surface_distance(*batch, **options), expected)


def test_a_face_towards_void_has_no_area():
    truth, prediction = np.zeros((2, 1, 9, 9, 1))
    truth[0, :, :3], prediction[0, :, :5] = 1, 1
    truth[0, [0, -1]] = truth[0, :, 0] = 255
    options = {"ignore_class": 255, "surface": "area"}
    close(kerasx.average_surface_distance(truth, prediction, **options), 2.0)


def by_definition(truth, prediction, dilation, min_volume, spacing):
    """BraTS 2023's definition, with a pass over the whole volume for each lesion."""

    def grown(mask):
        structure = ndimage.generate_binary_structure(3, 2)
        return ndimage.binary_dilation(mask, structure, dilation) if dilation else mask

    lesions, count = ndimage.label(grown(truth), np.ones((3, 3, 3)))
    components, total = ndimage.label(prediction, np.ones((3, 3, 3)))
    scores, false = [], set(range(1, total + 1))
    for number in range(1, count + 1):
        lesion = truth & (lesions == number)
        partners = set(components[grown(lesion)]) - {0}
        false -= partners
        found = np.isin(components, list(partners))
        if lesion.sum() * np.prod(spacing) <= min_volume:
            continue
        if not partners:
            scores.append((0, 374))
            continue
        distances = surface_distance.compute_surface_distances(lesion, found, spacing)
        dice = 2 * (lesion & found).sum() / (lesion.sum() + found.sum())
        scores.append((dice, surface_distance.compute_robust_hausdorff(distances, 95)))
    return np.mean(scores + [(0, 374)] * len(false) or [(1, 0)], axis=0)


@given(st.integers(0, 10**6), st.integers(0, 3), st.sampled_from([0, 3, 12]))
def test_lesion_wise_scores_follow_the_definition(seed, dilation, min_volume):
    truth, spacing = blobs(seed, (14, 20, 24), 0.01), (1.5, 1.0, 1.0)
    prediction = np.roll(truth, 1, 2) & blobs(seed + 1, truth.shape, 0.7)
    prediction |= blobs(seed + 2, truth.shape, 0.003)
    options = {"dilation": dilation, "min_volume": min_volume, "spacing": spacing}
    dice, distance = by_definition(truth, prediction, **options)
    batch = truth[None, ..., None], prediction[None, ..., None]
    close(kerasx.lesion_wise_dice(*batch, empty_score=1, **options), dice)
    close(kerasx.lesion_wise_hausdorff_distance(*batch, empty_score=0, **options), distance)


@settings(max_examples=10)
@given(
    st.integers(0, 10**6), st.sampled_from([None, 95, 40.3]), st.sampled_from(["area", "pixels"])
)
def test_lesions_that_share_large_partners_score_as_each_would_alone(seed, percentile, surface):
    prediction = blobs(seed, (30, 26, 24), 0.7)
    prediction[15], prediction[:, 20] = False, False
    components, count = ndimage.label(prediction, np.ones((3, 3, 3)))
    options = {"percentile": percentile, "surface": surface, "spacing": (1.5, 0.7, 1.1)}
    lesions, scores, false = np.zeros((3, *prediction.shape), bool), [], set(range(1, count + 1))
    for lesion, corner in zip(lesions, [(1, 2, 3), (13, 9, 9), (22, 18, 17)], strict=True):
        lesion[tuple(slice(at, at + 5) for at in corner)] = True
        partners = set(components[lesion]) - {0}
        false -= partners
        pair = (x[None, ..., None] for x in (lesion, np.isin(components, list(partners))))
        scores.append(float(kerasx.hausdorff_distance(*pair, missing_distance=374, **options)))
    batch = lesions.any(0)[None, ..., None], prediction[None, ..., None]
    found = kerasx.lesion_wise_hausdorff_distance(*batch, dilation=0, **options)
    close(found, np.mean(scores + [374] * len(false)))


def test_a_shared_partner_is_not_measured_whole_for_each_lesion(monkeypatch):
    measure, counts = lesion_distances.distances_to, []
    monkeypatch.setattr(
        lesion_distances, "distances_to", lambda tree, x: counts.append(len(x)) or measure(tree, x)
    )
    truth = np.tile(np.pad(np.ones((4, 4, 4), bool), 4), (5, 5, 5))[None, ..., None]
    kerasx.lesion_wise_hausdorff_distance(truth, np.ones_like(truth))
    assert 0 < sum(counts) < 0.15 * 5**3 * 6 * 60**2


def test_a_lesion_that_deep_void_surrounds_is_measured_beside_a_visible_one():
    truth, prediction = np.zeros((2, 1, 30, 60, 1))
    truth[0, :, 30:] = 255
    truth[0, 10:20, 10:20] = truth[0, 10:20, 40:50] = 1
    prediction[0, 10:20, 10:20] = prediction[0, 10:20, 40:47] = 1
    close(kerasx.lesion_wise_hausdorff_distance(truth, prediction, ignore_class=255), 3 / 2)


def test_a_case_without_lesions_is_left_out_or_gets_the_empty_score():
    truth = np.zeros((2, 20, 20, 1))
    truth[0, :10, :10] = 1
    close(kerasx.lesion_wise_dice(truth, 0 * truth), 0.0)
    close(kerasx.lesion_wise_dice(truth, 0 * truth, empty_score=1), 0.5)
