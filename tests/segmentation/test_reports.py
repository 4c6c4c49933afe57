import csv
import os
import weakref

import keras
import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import f1_score, matthews_corrcoef
from support import BACKEND, close

import kerasx
from kerasx.testing.common import count_compilations

IDS = {"sparse_y_pred": True, "num_classes": 3}
QUIET = {"verbose": False}


def case(number):
    """The prediction of class 1 is shifted by one pixel. Class 2 is in neither mask."""
    truth = np.zeros((6 + number, 9), "uint8")
    truth[1:4, 2:6] = 1
    return kerasx.Case(f"c{number}", truth, np.roll(truth, 1, 0), (1 + number, 1))


def test_columns_line_up_by_class():
    names = ["air", "liver", "spleen"]
    metrics = [kerasx.DiceScore(**IDS), kerasx.HausdorffDistance(class_names=names, **IDS)]
    metrics.append(kerasx.MatthewsCorrelation(**IDS))
    report = kerasx.score_cases([case(0), tuple(case(1)), case(2)._asdict()], metrics, **QUIET)
    assert [row["class"] for row in report] == [*names, "all"] * 3
    for number, frame in enumerate(x for _, x in report.to_pandas().groupby("case")):
        pair = [x.ravel() for x in case(number)[1:3]]
        close(frame["dice_score"], [*f1_score(*pair, average=None), np.nan, np.nan])
        close(frame["hausdorff_distance"], [np.nan, 1 + number, np.nan, np.nan])
        close(frame["matthews_correlation"], [np.nan] * 3 + [matthews_corrcoef(*pair)])
    assert not metrics[0].variables


def test_regions_scores_channels_first_and_metrics_of_the_whole_case():
    name, truth, predicted, spacing = case(1)
    scores = np.moveaxis(np.eye(3)[predicted], -1, 0)
    options = {"regions": {"organ": (1, 2)}, "channel_axis": 1}
    metrics = {"dice": kerasx.DiceScore(**options), "hd": kerasx.HausdorffDistance(**options)}
    metrics["pq"] = kerasx.PanopticQuality(0.4, connectivity=1, channel_axis=1)
    organ, whole = kerasx.score_cases([(name, truth, scores, spacing)], metrics, **QUIET).rows
    assert (organ["class"], whole["class"]) == ("organ", "all")
    close([organ["dice"], organ["hd"], whole["pq"]], [2 / 3, 2, 0.5])
    images = [("flat", np.zeros((4, 4, 1)), np.full((4, 4, 1), 0.1))]
    (row,) = kerasx.score_cases(images, [kerasx.psnr, keras.metrics.MeanAbsoluteError()], **QUIET)
    close([row["psnr"], row["mean_absolute_error"]], [20, 0.1])


def test_a_failed_case_is_named_and_the_others_stay():
    def cases():
        yield case(0)
        yield case(1)._replace(y_true=case(1).y_true + 7)
        yield case(2)._replace(y_pred=np.zeros((2, 2)))
        yield case(0)
        yield case(3)
        raise OSError("the disk is gone")

    with pytest.warns(UserWarning, match="failed: ") as caught:
        report = kerasx.score_cases(cases(), [kerasx.DiceScore(**IDS)], **QUIET)
    assert any("case c1 failed" in str(x.message) for x in caught)
    assert list(report.failures) == ["c1", "c2", "number 4", "number 6"]
    assert {row["case"] for row in report if not row["failure"]} == {"c0", "c3"}
    assert "the disk is gone" in report.to_csv().splitlines()[-1]
    for statistics in report.summary, lambda: report.compare(report):
        with pytest.raises(ValueError, match=r"4 of the cases failed.*skip_failures=True"):
            statistics()
    first = report.summary(skip_failures=True)[0]
    assert (first["cases"], first["left_out"]) == (2, 4)


def test_a_region_may_be_called_all():
    metric = kerasx.DiceScore(regions={"all": (1, 2), "core": (2,)}, **IDS)
    report = kerasx.score_cases([("a", [[1, 2]], [[2, 2]])], [metric], **QUIET)
    means = {row["class"]: row["mean"] for row in report.summary()}
    assert means == pytest.approx({"all": 1, "core": 2 / 3})


def test_one_case_is_in_memory_at_a_time(capsys):
    earlier = []

    def load(number):
        assert not any(x() is not None for x in earlier)
        loaded = case(number)
        earlier.append(weakref.ref(loaded.y_pred))
        return loaded

    report = kerasx.score_cases(map(load, range(3)), [kerasx.DiceScore(**IDS)])
    assert not report.failures
    assert "3/3" in capsys.readouterr().out


@pytest.mark.skipif(BACKEND != "jax", reason="only JAX compiles for each shape")
@pytest.mark.each_backend
def test_new_sizes_compile_nothing():
    options = {"regions": {"organ": (1, 2)}, **IDS}
    metrics = [
        kerasx.DiceScore(**options),
        kerasx.SurfaceDice(1, **IDS),
        kerasx.LesionWiseDice(min_volume=0, **IDS),
    ]
    kerasx.score_cases([case(0)], metrics, **QUIET)
    cases = map(case, range(1, 9))
    assert not count_compilations(lambda: kerasx.score_cases(cases, metrics, **QUIET))


def report_of(values, ids=None):
    pairs = zip(ids or range(len(values)), values, strict=True)
    return kerasx.Report([{"case": n, "class": "$a_", "dice": float(x)} for n, x in pairs])


def test_summary_and_comparison():
    random = np.random.default_rng(0)
    first = random.normal(0.8, 0.1, 200)
    second = first - random.normal(0.002, 0.01, 200)
    (row,) = report_of([*first, np.nan]).summary()
    close([row["mean"], row["median"]], [first.mean(), np.median(first)])
    close(
        [row["low"], row["high"]], stats.norm.interval(0.95, first.mean(), stats.sem(first)), 1e-3
    )
    assert (row["cases"], row["left_out"]) == (200, 1)
    assert row == report_of([*first, np.nan]).summary()[0] != report_of(first).summary(seed=1)[0]

    (row,) = report_of(first).compare(report_of(second[:0:-1], range(199, 0, -1)))
    gaps = (first - second)[1:]
    close([row["difference"], row["p_value"]], [gaps.mean(), stats.wilcoxon(gaps).pvalue])
    close([row["low"], row["high"]], stats.norm.interval(0.95, gaps.mean(), stats.sem(gaps)), 1e-4)
    assert (row["cases"], row["left_out"]) == (199, 1)
    assert report_of(first).compare(report_of(first))[0]["p_value"] == 1
    with pytest.raises(ValueError, match="share no score"):
        report_of([1]).compare(report_of([1], ["other"]))


def test_text_stays_text(tmp_path):
    report = report_of([-0.5, np.nan, 1], ["=1+1", 'a,"b"\n', "\x1b[2J"])
    report.to_csv(tmp_path / "scores.csv")
    with (tmp_path / "scores.csv").open(newline="") as file:
        rows = list(csv.reader(file))
    assert rows[1:3] == [["'=1+1", "$a_", "-0.5"], ['a,"b"\n', "$a_", ""]]
    assert "\x1b" not in str(report)
    axes = report.plot(report, path=tmp_path / "scores.png").axes[0]
    assert axes.get_xticklabels()[0].get_text() == "$a_"
    assert sorted(axes.collections[0].get_offsets()[:, 1]) == [-0.5, 1]


def test_a_map_goes_on_after_a_case_that_cannot_be_read():
    def load(number):
        return case(number)._replace(spacing=None) if 1 / (number - 1) == 1 else case(number)

    with pytest.warns(UserWarning, match="number 2 failed|c2 failed") as caught:
        report = kerasx.score_cases(map(load, range(4)), [kerasx.HausdorffDistance(**IDS)], **QUIET)
    assert "c2 failed: it has no spacing" in str(caught[-1].message)
    summary = report.summary(skip_failures=True)
    assert [(row["cases"], row["left_out"]) for row in summary] == [(2, 2), (0, 4)]


def test_saving_keeps_the_mode_and_writes_through_links_and_pipes(tmp_path):
    table, private, link, name, pipe = kerasx.Table([{"a": 1}]), *(tmp_path / x for x in "abcd")
    private.touch(0o600)
    link.symlink_to(private)
    table.to_csv(link)
    assert link.is_symlink()
    assert (private.read_text(), private.stat().st_mode & 0o777) == ("a\n1\n", 0o600)
    name.hardlink_to(private)
    kerasx.Table([{"b": 2}]).to_csv(name)
    assert private.read_text() == "b\n2\n"
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        table.to_csv(pipe)
        assert reader.read() == "a\n1\n"
