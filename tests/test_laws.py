"""Laws that hold for every registered loss, metric and layer to which they can apply."""

import copy
import pickle

import keras
import numpy as np
import pytest
from examples_by_class import EXAMPLES, LAYER_EXAMPLES
from hypothesis import given, settings, stateful
from hypothesis import strategies as st
from support import array

import kerasx
from kerasx.testing.common import rebuilt, tensor
from kerasx.testing.label_checks import masked

METRICS = [name for name in EXAMPLES if issubclass(getattr(kerasx, name), keras.Metric)]
# Their windows, filters, grids or edges reach to the border of the image, wherever it is.
SEE_THE_BORDER = {
    *("SSIM", "SSIMLoss", "MultiScaleSSIM", "MultiScaleSSIMLoss", "LocalCorrelationLoss"),
    *("FourierLoss", "PerceptualLoss", "AreaError", "AreaErrorLoss", "AttentionGate"),
    *("HausdorffDistance", "AverageSurfaceDistance", "SurfaceDice", "LesionWiseHausdorffDistance"),
    "InBatchNegativesLoss",  # The first two places of a row are its anchor and its positive.
}
# The output of a CRFHead has its own mask inside, and spans have no label per token.
PACKED = {"CRFLoss", "BestPathScore", "SpanLoss", "SpanOverlap"}
# Its padding is the class -1, and equal scores keep their order, as in COCO.
AS_IN_COCO = {"BoxAveragePrecision"}
MASKED = [name for name in EXAMPLES if name not in PACKED | AS_IN_COCO]
JUNK = st.sampled_from([np.nan, np.inf, -1e30, 255.0, 0.5])
SOME = settings(max_examples=settings().max_examples // 2)


def made(name, **changes):
    return getattr(kerasx, name)(**{**EXAMPLES[name][0], **changes})


def batches(name, least=2):
    """Pairs any of the example's labels with any of its predictions, and draws sample weights."""
    y_true, y_pred = EXAMPLES[name][1]
    index = st.integers(0, len(y_pred) - 1)
    rows = st.tuples(index, index, st.sampled_from([1, 0.25, 3]))

    def batch(rows):
        true, predicted, weights = map(list, zip(*rows, strict=True))
        return y_true[true], y_pred[predicted], np.array(weights, "float32")

    return st.lists(rows, min_size=least, max_size=6).map(batch)


def score(subject, *batch):
    if isinstance(subject, kerasx.WholeSetScore):
        subject = rebuilt(subject)  # A row is a sample or, under a mask, a position.
    if isinstance(subject, keras.Metric):
        subject.reset_state()
    return subject(*batch)


def assert_equal(actual, expected):
    """A class without a score is NaN in both."""
    for ours, theirs in zip(keras.tree.flatten(actual), keras.tree.flatten(expected), strict=True):
        np.testing.assert_allclose(array(ours), array(theirs), rtol=1e-4, atol=1e-5, strict=True)


def padded(x, axis, ends, junk):
    widths = [ends if each == axis else (0, 0) for each in range(x.ndim)]
    return np.pad(x.astype("float32"), widths, constant_values=junk)


ENDS = st.tuples(st.integers(0, 2), st.integers(0, 2))


@pytest.mark.parametrize("name", MASKED)
@SOME
@given(st.data(), ENDS, JUNK)
def test_padding_changes_nothing(name, data, ends, junk):
    subject, (y_true, y_pred, weights) = made(name), data.draw(batches(name))
    axis = 0 if name in SEE_THE_BORDER else data.draw(st.integers(0, y_pred.ndim - 2))
    real = padded(np.ones(y_pred.shape[:-1]), axis, ends, 0) > 0
    truth, prediction = (padded(y, axis, ends, junk) for y in (y_true, y_pred))
    more_weights = padded(weights, 0, ends, junk) if axis == 0 else weights
    expected = score(subject, y_true, y_pred, weights)
    assert_equal(score(subject, truth, masked(prediction, real), more_weights), expected)
    if axis:
        unweighted = score(subject, y_true, y_pred)
        assert_equal(score(subject, truth, prediction, real), unweighted)
    # With connectivity, a predicted object goes on across void.
    if "ignore_class" in (config := subject.get_config()) and not config.get("connectivity"):
        void, ignoring = padded(y_true, axis, ends, 255), made(name, ignore_class=255)
        assert_equal(score(ignoring, void, prediction, more_weights), expected)


@pytest.mark.parametrize(
    "name", [x for x, (*_, mask) in LAYER_EXAMPLES.items() if mask is not None]
)
@SOME
@given(st.data(), st.integers(1, 3), JUNK)
def test_padding_changes_no_layer_s_output_at_real_positions(name, data, more, junk):
    options, (first, *others), mask = LAYER_EXAMPLES[name]
    layer = getattr(kerasx, name)(**options)
    axis = 0 if name in SEE_THE_BORDER else data.draw(st.integers(0, mask.ndim - 1))
    expected = array(layer(masked(first, mask), *map(tensor, others)))
    others = [padded(x, 0, (0, more), 0) for x in others] if axis == 0 else others
    longer = masked(padded(first, axis, (0, more), junk), padded(mask, axis, (0, more), 0) > 0)
    actual = array(layer(longer, *map(tensor, others)))
    if expected.ndim == first.ndim:
        real = tuple(map(slice, mask.shape))
        actual, expected = actual[real][mask], expected[real][mask]
    np.testing.assert_allclose(actual[: len(expected)], expected, atol=1e-5)


@pytest.mark.parametrize("name", [name for name in EXAMPLES if name not in AS_IN_COCO])
@SOME
@given(st.data())
def test_the_order_of_the_samples_changes_nothing(name, data):
    subject, batch = made(name), data.draw(batches(name))
    order = data.draw(st.permutations(range(len(batch[0]))))
    assert_equal(score(subject, *(x[order] for x in batch)), score(subject, *batch))


@pytest.mark.parametrize("name", [x for x in EXAMPLES if "channel_axis" in made(x).get_config()])
@SOME
@given(st.data())
def test_the_place_of_the_channel_axis_changes_nothing(name, data):
    y_true, y_pred, weights = batch = data.draw(batches(name))
    rank = y_pred.ndim
    axis = data.draw(st.integers(1, rank - 1)) - rank * data.draw(st.booleans())
    moved = (np.moveaxis(y, -1, axis) if y.ndim == rank else y for y in (y_true, y_pred))
    assert_equal(score(made(name, channel_axis=axis), *moved, weights), score(made(name), *batch))


@pytest.mark.parametrize("name", METRICS)
@SOME
@given(st.data())
def test_any_cut_into_batches_gives_one_result(name, data):
    metric, whole = made(name), data.draw(batches(name))
    whole = whole[: data.draw(st.sampled_from([2, 3]))]
    cuts = sorted(data.draw(st.sets(st.integers(1, len(whole[0]) - 1), min_size=1)))
    for part in zip(*(np.split(x, cuts) for x in whole), strict=True):
        metric.update_state(*part)
    assert_equal(metric.result(), score(made(name), *whole))


@pytest.mark.parametrize("name", METRICS)
def test_a_metric_scores_what_it_has_been_given_since_its_reset(name):
    scorer, slots = made(name), st.integers(0, 1)

    class TwoMetrics(stateful.RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.metrics, self.given = [rebuilt(scorer), rebuilt(scorer)], [[], []]

        @stateful.initialize(batch=batches(name, least=1))
        def start(self, batch):
            self.update(0, batch)

        @stateful.rule(at=slots, batch=batches(name, least=1))
        def update(self, at, batch):
            self.metrics[at].update_state(*batch)
            self.given[at].append(batch)

        @stateful.rule(at=slots)
        def merge(self, at):
            self.metrics[at].merge_state(self.metrics[1 - at])
            self.given[at] += self.given[1 - at]

        @stateful.rule(at=slots)
        def reset(self, at):
            self.metrics[at].reset_state()
            self.given[at] = []

        @stateful.rule(at=slots, pickles=st.booleans())
        def copy(self, at, pickles):
            other = self.metrics[1 - at]
            self.metrics[at] = (
                pickle.loads(pickle.dumps(other)) if pickles else copy.deepcopy(other)
            )
            self.given[at] = list(self.given[1 - at])

        @stateful.invariant()
        def each_scores_its_own_data(self):
            for metric, parts in zip(self.metrics, self.given, strict=True):
                if parts:
                    whole = map(np.concatenate, zip(*parts, strict=True))
                    assert_equal(metric.result(), score(scorer, *whole))
                else:
                    assert not any(array(x).any() for x in keras.tree.flatten(metric.result()))

    few = settings(max_examples=settings().max_examples // 4, stateful_step_count=8)
    stateful.run_state_machine_as_test(TwoMetrics, settings=few)
