"""What each of `examples_by_class.EXAMPLES` must give: in float64, and without kerasx or Keras."""

import functools
import itertools
import re

import coco
import numpy as np
import shapely
import surface_distance
from examples_by_class import EXTRACTOR_KERNEL
from scipy import linalg, ndimage, signal, stats
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.special import expit, huber, logsumexp, softmax
from sklearn import metrics as sk

SMOOTH, ROWS = 1e-5, np.eye(3)
PIXELS = (1, 2)


def flat(x):
    return x.reshape(-1, x.shape[-1])


def by_channel(score, t, p, hole=-1):
    pairs = zip(flat(t).T, flat(p).T, strict=True)
    return np.array([score(x[x != hole], y[x != hole]) for x, y in pairs])


def concordance(t, p):
    return 2 * np.cov(t, p, bias=True)[0, 1] / (t.var() + p.var() + np.mean(t - p) ** 2)


def decided(ids, scores):
    return ids.ravel(), scores.argmax(-1).ravel()


def tversky(truth, p, alpha=0.5, beta=0.5, smooth=SMOOTH / 2, axis=PIXELS):
    tp, fp, fn = ((a * b).sum(axis) for a, b in ((truth, p), (1 - truth, p), (truth, 1 - p)))
    return (tp + smooth) / (tp + alpha * fp + beta * fn + smooth)


def dice_loss(ids, p):
    return 1 - tversky(ROWS[ids], p).mean()


def entropy(ids, p, smoothing=0.0):
    return -(((1 - smoothing) * ROWS[ids] + smoothing / 3) * np.log(p)).sum(-1)


def focal(p):
    return -((1 - p) ** 2) * np.log(p)


def generalized_dice(ids, p):
    volume = ROWS[ids].sum(PIXELS)
    weights = [1, 2, 1] * (volume.min(1, keepdims=True) / volume) ** 2
    overlap, both = ((weights * x.sum(PIXELS)).sum(1) for x in (ROWS[ids] * p, ROWS[ids] + p))
    return 1 - np.mean((2 * overlap + SMOOTH) / (both + SMOOTH))


def soft_table(ids, logits):
    return flat(ROWS[ids]).T @ flat(softmax(logits, -1))


def matthews_loss(ids, logits):
    table = soft_table(ids, logits)
    true, predicted, total = table.sum(1), table.sum(0), table.sum()
    spreads = (total**2 - true @ true) * (total**2 - predicted @ predicted)
    return 1 - (np.trace(table) * total - true @ predicted) / np.sqrt(spreads)


def kappa_loss(ids, logits):
    table, costs = soft_table(ids, logits), np.subtract.outer(range(3), range(3)) ** 2
    return (costs * table).sum() / (table.sum(1) @ costs @ table.sum(0) / table.sum())


def top_k(ids, logits):
    losses = np.sort((entropy(ids, softmax(logits, -1)) * np.where(ids == 1, 4, 1)).reshape(4, 30))
    return np.mean(losses[:, -7:].sum(1) + losses[:, -8] / 2) / 7.5


def by_map(function, *batches):
    """(samples, channels, ...): `function` of each sample's channel in all batches."""
    channels = [np.moveaxis(x, -1, 1) for x in batches]
    return np.array([list(map(function, *maps)) for maps in zip(*channels, strict=True)])


def depths(mask, spacing=None):
    """The distances to the other side, of the pixels inside and of those outside."""
    if mask.all() or not mask.any():
        return np.zeros((2, *mask.shape))
    return [ndimage.distance_transform_edt(x, spacing) for x in (mask, ~mask)]


def boundary_loss(mask, p):
    inside, outside = depths(mask, (2, 0.5))
    return np.mean(p * (outside - (inside - 0.5) * mask))


def hausdorff_loss(truth, p):
    return np.mean((p - truth) ** 2 * sum(sum(depths(x > 0.5)) ** 2 for x in (truth, p)))


def edge_distances(true, predicted, spacing=1):
    edges = (np.argwhere(x & ~ndimage.binary_erosion(x)) * spacing for x in (true, predicted))
    table = cdist(*edges)
    return table.min(1), table.min(0)


def foreground(ids, scores):
    return ROWS[ids][..., 1:] > 0, ROWS[scores.argmax(-1)][..., 1:] > 0


def surface_dice(ids, scores):
    def shares(*masks):
        return [np.mean(np.concatenate(edge_distances(*masks)) <= limit) for limit in (1, 0)]

    return by_map(shares, *foreground(ids, scores)).mean(0).diagonal()


def lesion_scores(truth, prediction, dilation, min_volume):
    """The mean Dice and HD95 by the definition of BraTS 2023."""

    def grown(mask):
        return ndimage.binary_dilation(mask, np.ones((3, 3)), dilation) if dilation else mask

    (lesions, count), (parts, total) = (
        ndimage.label(x, np.ones((3, 3))) for x in (grown(truth), prediction)
    )
    scores, false = [], set(range(1, total + 1))
    for lesion in (truth & (lesions == number) for number in range(1, count + 1)):
        partners = set(parts[grown(lesion)]) - {0}
        false, found = false - partners, np.isin(parts, list(partners))
        if lesion.sum() > min_volume and partners:
            distances = surface_distance.compute_surface_distances(lesion, found, (1, 1))
            dice = 2 * (lesion & found).sum() / (lesion.sum() + found.sum())
            scores.append((dice, surface_distance.compute_robust_hausdorff(distances, 95)))
        elif lesion.sum() > min_volume:
            scores.append((0, 374))
    return np.mean(scores + [(0, 374)] * len(false), axis=0)


def matches(truth, prediction, threshold):
    """One map's IoUs above a threshold of at least 0.5, and its number of objects."""
    true, found = ([x == i for i in np.setdiff1d(x, 0)] for x in (truth, prediction))
    ious = np.array([(a & b).sum() / (a | b).sum() for a in true for b in found])
    return ious[ious > threshold], len(true) + len(found)


def panoptic_quality(truth, prediction):
    ious, objects = zip(*map(matches, truth, prediction, [0.5] * 4), strict=True)
    ious = np.concatenate(ious)
    return [2 * ious.sum() / sum(objects), ious.mean(), 2 * len(ious) / sum(objects)]


def object_average_precision(truth, logits):
    maps = by_map(lambda *x: [ndimage.label(y > 0)[0] for y in x], truth, logits)[:, 0]
    found = [matches(*pair, level / 100) for pair in maps for level in range(50, 100, 5)]
    return np.mean([len(ious) / (objects - len(ious)) for ious, objects in found])


def lovasz(truth, p):
    """By definition: the integral over t of the Jaccard loss of getting `errors >= t` wrong."""
    errors = abs(truth - p)
    levels = np.unique(errors)
    losses = [(errors >= t).sum() / ((errors >= t) | (truth > 0)).sum() for t in levels]
    return np.diff(levels, prepend=0) @ losses


def skeleton(x, iterations):
    cross, result = ndimage.generate_binary_structure(x.ndim, 1), 0
    for _ in range(iterations + 1):
        eroded = ndimage.grey_erosion(x, footprint=cross, mode="nearest")
        ridge = np.maximum(x - ndimage.grey_dilation(eroded, 3, mode="nearest"), 0)
        result, x = 1 - (1 - result) * (1 - ridge), eroded
    return result


def centerline_loss(truth, p):
    lines = skeleton(p, 1), skeleton(truth, 1)
    a, b = (
        ((line * x).sum() + 1) / (line.sum() + 1) for line, x in zip(lines, (truth, p), strict=True)
    )
    return 1 - 2 * a * b / (a + b)


def calibration_error(ids, p):
    confidence, right = p.max(-1).ravel(), (p.argmax(-1) == ids).ravel()
    bins = np.digitize(confidence, np.arange(1, 15) / 15, right=True)
    return np.sqrt(np.mean([np.mean((right - confidence)[bins == x]) ** 2 for x in bins]))


def spot_rmse(truth, p):
    return np.sqrt(np.average(((truth - p)[..., 1:] ** 2).sum(-1), weights=truth[..., 0]))


def spot_f1_integral(truth, prediction):
    def points(grid):
        return [4 * (at + grid[at][1:]) for at in np.ndindex(5, 6) if grid[at][0] > 0.5]

    tables = [cdist(points(a), points(b)) for a, b in zip(truth, prediction, strict=True)]
    cutoffs, spots = np.linspace(0, 3, 5), sum(sum(x.shape) for x in tables)
    hits = [sum((x <= c)[linear_sum_assignment(x > c)].sum() for x in tables) for c in cutoffs]
    return np.trapezoid(2 * np.array(hits) / spots, cutoffs) / 3


def moments(x, y, window):
    """In each window of each channel: both means, both variances, and the covariance."""

    def mean(values):
        return signal.correlate(values, window[None, ..., None], "valid", "direct")

    a, b = mean(x), mean(y)
    return a, b, mean(x * x) - a * a, mean(y * y) - b * b, mean(x * y) - a * b


def ssim(x, y, sizes=(3, 3), width=1, *, luminance=True):
    """(samples, channels)."""
    taps = [softmax(-((np.arange(n) - (n - 1) / 2) ** 2) / (2 * 1.5**2)) for n in sizes]
    a, b, of_x, of_y, of_both = moments(x, y, functools.reduce(np.multiply.outer, taps))
    c1, c2 = (0.01 * width) ** 2, (0.03 * width) ** 2
    local = (2 * of_both + c2) / (of_x + of_y + c2)
    local = local * (2 * a * b + c1) / (a * a + b * b + c1) if luminance else local
    return local.mean(tuple(range(1, x.ndim - 1)))


def pooled(x):
    samples, rows, columns, channels = x.shape
    whole = x[:, : rows // 2 * 2, : columns // 2 * 2]
    return whole.reshape(samples, rows // 2, 2, columns // 2, 2, channels).mean((2, 4))


def multi_scale_ssim(*pair):
    halves = (pooled(np.pad(x, [(0, 0), (0, 1), (0, 1), (0, 0)], "edge")) for x in pair)
    return np.mean(ssim(*pair, luminance=False) ** 0.4 * ssim(*halves) ** 0.6)


def luma(x):
    return (16 + x[:, 1:-1, 1:-1] @ [[65.481], [128.553], [24.966]]) / 255


def local_correlation_loss(x, y):
    *_, of_x, of_y, of_both = moments(x, y, np.full((3, 3), 1 / 9))
    return 1 - np.mean(of_both**2 / (of_x * of_y))


def perceptual_loss(x, y, kernel):
    def features(images):
        windows = np.lib.stride_tricks.sliding_window_view(images, (3, 3), PIXELS)
        return np.tanh(np.einsum("bhwcij,ijcf->bhwf", windows, kernel))

    gap = features(x) - features(y)
    return np.mean(gap**2) + 2 * np.mean(pooled(gap) ** 2)


@functools.cache
def clipped_areas(rows, columns, height, width):
    """(hexagons, pixels), by polygon clipping."""
    r = max(width / (2 * columns - 1), height / (np.sqrt(3) * (rows - 0.5)))
    big_r = 2 * r / np.sqrt(3)
    left = (width - (2 * columns + 1) * r) / 2
    top = (height - 2 * big_r - 1.5 * big_r * (rows - 1)) / 2
    angles = np.radians(30 + 60 * np.arange(6))
    corners = big_r * np.stack([np.cos(angles), np.sin(angles)], -1)
    centres = [
        (left + r * (1 + 2 * j + i % 2), top + big_r + 1.5 * big_r * i)
        for i, j in np.ndindex(rows, columns)
    ]
    hexagons = shapely.polygons(np.array(centres)[:, None] + corners)
    pixels = np.array([shapely.box(x, y, x + 1, y + 1) for y, x in np.ndindex(height, width)])
    return shapely.area(shapely.intersection(hexagons[:, None], pixels))


def area_mse(hexagons, pixels):
    areas = clipped_areas(*hexagons.shape[1:3], *pixels.shape[1:3])
    gaps = hexagons.reshape(3, -1, 1, 3) - pixels.reshape(3, 1, -1, 3)
    return ((gaps**2).mean(-1) * areas).sum(PIXELS) / areas.sum()


def crf_paths(tags, outputs):
    """For each sequence with tokens: its true path, every path, and their scores."""
    for own, output in zip(tags, outputs, strict=True):
        real, table = output[:6, 3] > 0.5, output[6:, :3]
        if real.any():
            every = np.array(list(itertools.product(range(3), repeat=real.sum())))
            scores = output[:6][real][np.arange(real.sum()), every].sum(1)
            scores += table[every[:, :-1], every[:, 1:]].sum(1)
            yield own[real], every, scores + table[3, every[:, 0]] + table[4, every[:, -1]]


def span_loss(pairs, logits):
    return np.mean(logsumexp(logits, 1) - np.take_along_axis(logits, pairs[:, None], 1)[:, 0])


def span_overlap(pairs, logits):
    scores = []
    for (first, last), x in zip(pairs, logits, strict=True):
        spans = [range(i, j + 1) for i in range(len(x)) for j in range(i, min(i + 3, len(x)))]
        found = set(max(spans, key=lambda span: x[span[0], 0] + x[span[-1], 1]))
        true = set(range(first, last + 1))
        scores.append([2 * len(found & true) / (len(found) + len(true)), found == true])
    return np.mean(scores, 0)


def crf_loss(*batch):
    paths = crf_paths(*batch)
    return np.mean([logsumexp(s) - s[(every == own).all(1)].item() for own, every, s in paths])


def best_path_recall(*batch):
    pairs = [(own, every[scores.argmax()]) for own, every, scores in crf_paths(*batch)]
    return sk.recall_score(*np.concatenate(pairs, axis=1), average="macro", zero_division=0)


def entity_scores(tags, scores):
    texts = ("0".join("".join(map(str, row)) for row in x) for x in (tags, scores.argmax(-1)))
    true, found = ({x.span() for x in re.finditer("12*", text)} for text in texts)
    return len(true & found) / np.array([(len(true) + len(found)) / 2, len(found), len(true)])


def anchors(labels, table):
    """For each embedding, its row of `table` at its positives and at its negatives."""
    for at, row in enumerate(table):
        same = labels[:, 0] == labels[at, 0]
        yield row[same & (np.arange(len(row)) != at)], row[~same]


def triplet_loss(labels, x):
    gaps = [
        p - min(far[far > p], default=far.max())
        for near, far in anchors(labels, cdist(x, x))
        for p in near
    ]
    return np.maximum(np.array(gaps) + 1, 0).mean()


def supervised_contrastive_loss(labels, x):
    rows = anchors(labels, (1 - cdist(x, x, "cosine")) / 0.5)
    return np.mean([logsumexp([*near, *far]) - near.mean() for near, far in rows if len(near)])


def frechet_distance(x, y):
    first, second = np.cov(x.T), np.cov(y.T)
    spread = np.trace(first + second - 2 * linalg.sqrtm(first @ second).real)
    return np.sum((x.mean(0) - y.mean(0)) ** 2) + spread


def margin_entropy(ids, cosines, of_true_class):
    return entropy(ids, softmax(4 * np.where(ROWS[ids], of_true_class, cosines), -1))


def arc_face_loss(ids, cosines):
    angles = np.arccos(cosines) + 0.5
    lowered = np.where(angles <= np.pi, np.cos(angles), cosines - 0.5 * np.sin(0.5))
    return margin_entropy(ids, cosines, lowered).mean()


def in_batch_negatives_loss(ids, x):
    losses = []
    for row, label in zip(x, ids[:, 0], strict=True):
        others = x[ids[:, 0] != label]
        for query, keys in (0, [*row[1:], *flat(others[:, 1:])]), (1, [row[0], *others[:, 0]]):
            logits = (1 - cdist([row[query]], keys, "cosine")[0]) / 0.5
            losses.append(logsumexp(logits) - logits[0])
    return np.mean(losses)


def distance_iou_loss(*boxes):
    a, b = (shapely.box(*flat(x)[:, :2].T, *(flat(x)[:, :2] + flat(x)[:, 2:]).T) for x in boxes)
    union = shapely.union(a, b)
    diagonals = np.subtract(*np.split(shapely.bounds(union), 2, 1))
    apart = shapely.distance(shapely.centroid(a), shapely.centroid(b)) ** 2
    iou = shapely.area(shapely.intersection(a, b)) / shapely.area(union)
    return np.mean(1 - iou + apart / (diagonals**2).sum(1))


def charbonnier(x, y, epsilon=1e-3):
    return np.hypot(x - y, epsilon).mean()


def by_sample(function, ids, scores, **options):
    return np.array([function(*decided(*x), **options) for x in zip(ids, scores, strict=True)])


def specificity(truth, predicted):
    return [sk.recall_score(truth != c, predicted != c) for c in range(3)]


# fmt: off
REFERENCES = {
    "DiceLoss": lambda t, p: 1 - tversky(ROWS[t], softmax(p, -1))[:, 1:].mean(),
    "JaccardLoss": lambda t, p: 1 - tversky(t, expit(p), 1, 1, SMOOTH).mean(),
    "TverskyLoss": lambda t, p: np.mean((1 - tversky(t, p, 0.3, 0.7, SMOOTH)) ** 0.75),
    "GeneralizedDiceLoss": generalized_dice,
    "F1Loss": lambda t, p: 1 - np.average(
        tversky(flat(ROWS[t]), flat(p), 0.2, 0.8, SMOOTH / 5, 0), weights=np.bincount(t.ravel())),
    "MatthewsLoss": matthews_loss,
    "WeightedCategoricalCrossentropy": lambda t, p: np.average(
        entropy(t, p, 0.1), weights=np.array([1, 4, 9])[t]),
    "WeightedBinaryCrossentropy": lambda t, p: -np.mean(
        t * [1, 2, 3] * np.log(p) + (1 - t) * np.log1p(-p)),
    "FocalLoss": lambda t, p: np.mean(np.where(t, focal(expit(p)), 3 * focal(expit(-p)))) / 4,
    "DiceCrossentropyLoss": lambda t, p: (
        dice_loss(t, softmax(p, -1)) + entropy(t, softmax(p, -1), 0.1).mean()),
    "WeightedSumLoss": lambda t, p: dice_loss(t, p) + focal((ROWS[t] * p).sum(-1)).mean() / 2,
    "BoundaryLoss": lambda t, p: by_map(boundary_loss, ROWS[t] > 0, p)[:, 1:].mean(),
    "HausdorffLoss": lambda t, p: by_map(hausdorff_loss, t, p).mean(),
    "HausdorffDistance": lambda t, p: by_map(
        lambda *x: max(np.percentile(d, 95) for d in edge_distances(*x, (2, 0.5))),
        *foreground(t, p)).mean(),
    "AverageSurfaceDistance": lambda t, p: by_map(
        lambda *x: np.concatenate(edge_distances(*x)).mean(), t > 0, p > 0).mean(),
    "SurfaceDice": surface_dice,
    "SpotOffsetLoss": lambda t, p: np.mean(list(map(spot_rmse, t, p))),
    "SpotLoss": lambda t, p: (
        1 - tversky(t[..., 0], expit(p[..., 0])).mean() + 2 * spot_rmse(t, expit(p))),
    "SpotF1Score": spot_f1_integral,
    "PanopticQuality": panoptic_quality,
    "ObjectF1Score": lambda t, p: np.mean(
        [2 * len(ious) / objects for ious, objects in map(matches, t, p, [0.6] * 4)]),
    "LovaszLoss": lambda t, p: by_map(lovasz, ROWS[t], softmax(p, -1)).mean(),
    "CenterlineDiceLoss": lambda t, p: by_map(
        centerline_loss, ROWS[t], softmax(p, -1))[:, 1].mean(),
    "TopKCrossentropy": top_k,
    "AUROC": lambda t, p: sk.roc_auc_score(flat(ROWS[t]), flat(softmax(p, -1)), average=None),
    "AveragePrecision": lambda t, p: sk.average_precision_score(t.ravel(), p.ravel()),
    "CalibrationError": calibration_error,
    "DiceScore": lambda t, p: sk.f1_score(*decided(t, p), average=None),
    "JaccardScore": lambda t, p: by_sample(sk.jaccard_score, t, p, average=None)[:, 1:].mean(),
    "F1Score": lambda t, p: sk.fbeta_score(t.ravel(), expit(p).ravel() > 0.4, beta=2),
    "Precision": lambda t, p: sk.precision_score(flat(t), flat(p) > 0.5, average="micro"),
    "Recall": lambda t, p: np.average(
        sk.recall_score(*decided(t, p), average=None), weights=np.bincount(t.ravel()) * [3, 1, 1]),
    "Specificity": lambda t, p: by_sample(specificity, t, p).mean(0),
    "BalancedAccuracy": lambda t, p: sk.balanced_accuracy_score(*decided(t, p)),
    "MatthewsCorrelation": lambda t, p: np.mean(
        list(map(sk.matthews_corrcoef, flat(t).T, flat(p).T > 0.5))),
    "CohenKappa": lambda t, p: sk.cohen_kappa_score(*decided(t, p), weights="linear"),
    "HammingDistance": lambda t, p: sk.hamming_loss(t.ravel(), p.ravel() > 0),
    "ConfusionMatrix": lambda t, p: sk.confusion_matrix(*decided(t, p)),
    "SSIMLoss": lambda t, p: 1 - ssim(t + 1, p + 1, (2, 3, 5), width=2).mean(),
    "MultiScaleSSIMLoss": lambda t, p: 1 - multi_scale_ssim(t, p),
    "LocalCorrelationLoss": local_correlation_loss,
    "CharbonnierLoss": lambda t, p: charbonnier(t, p, 0.05),
    "GradientDifferenceLoss": lambda t, p: sum(
        np.mean((abs(np.diff(t, axis=a)) - abs(np.diff(p, axis=a))) ** 2) for a in (1, 2, 3)),
    "AreaErrorLoss": lambda t, p: np.sqrt(area_mse(p, t)).mean(),
    "FourierLoss": lambda t, p: abs(np.fft.fft2(t - p, axes=PIXELS, norm="ortho")).mean(),
    "PerceptualLoss": lambda t, p: perceptual_loss(t, p, EXTRACTOR_KERNEL),
    "DeepSupervisionLoss": dice_loss,
    "MeanLoss": charbonnier,
    "WholeSetScore": lambda t, p: abs(t - p).mean(),
    "LesionWiseDice": lambda t, p: by_map(
        lambda *x: lesion_scores(*x, 0, 1)[0], *foreground(t, p)).mean(),
    "LesionWiseHausdorffDistance": lambda t, p: np.mean(
        [lesion_scores(*x, 1, 0)[1] for x in zip(t > 0, p.argmax(-1) > 0, strict=True)]),
    "ObjectAveragePrecision": object_average_precision,
    "SpanLoss": span_loss,
    "SpanOverlap": span_overlap,
    "CRFLoss": crf_loss,
    "LanguageModelLoss": lambda ids, x: entropy(ids, softmax(x, -1)).mean(),
    "Perplexity": lambda ids, x: np.exp(entropy(ids, softmax(x, -1)).mean()),
    "BestPathScore": best_path_recall,
    "EntityF1Score": entity_scores,
    "TripletLoss": triplet_loss,
    "SupervisedContrastiveLoss": supervised_contrastive_loss,
    "RetrievalHitRate": lambda t, p: np.mean(
        [np.sum(far < near.min()) < 2 for near, far in anchors(t, cdist(p, p, "cosine"))]),
    "RetrievalAveragePrecision": lambda t, p: np.mean(
        [sk.average_precision_score([1] * len(near) + [0] * len(far), [*near, *far])
         for near, far in anchors(t, -cdist(p, p))]),
    "FrechetDistance": frechet_distance,
    "ContrastiveLoss": lambda t, p: np.mean(np.where(t, p, np.maximum(0.6 - p, 0)) ** 2),
    "BoxAveragePrecision": lambda t, p: coco.twelve(coco.evaluated(t, p, maxDets=[2]))[0],
    "ArcFaceLoss": arc_face_loss,
    "CosFaceLoss": lambda ids, p: np.mean((ids + 1) * margin_entropy(ids, p, p - 0.35)),
    "InBatchNegativesLoss": in_batch_negatives_loss,
    "BoxIoULoss": distance_iou_loss,
    "PinballLoss": lambda t, p: np.mean(
        [sk.mean_pinball_loss(t.ravel(), x, alpha=q)
         for x, q in zip(flat(p).T, (0.1, 0.5, 0.9), strict=True)]),
    "MeanAbsoluteErrorLoss": lambda t, p: by_channel(sk.mean_absolute_error, t, p).mean(),
    "MeanSquaredErrorLoss": lambda t, p: sk.mean_squared_error(flat(t), flat(p)),
    "HuberLoss": lambda t, p: by_channel(lambda x, y: huber(0.2, x - y).mean(), t, p).mean(),
    "MeanAbsoluteError": lambda t, p: by_channel(sk.mean_absolute_error, t, p),
    "RootMeanSquaredError": lambda t, p: sk.root_mean_squared_error(t.ravel(), p.ravel()),
    "AbsoluteRelativeError": lambda t, p: by_channel(
        sk.mean_absolute_percentage_error, t, p).mean(),
    "EndpointError": lambda t, p: np.linalg.norm(t - p, axis=-1)[(t != -1).all(-1)].mean(),
    "R2Score": lambda t, p: by_channel(sk.r2_score, t, p),
    "PearsonCorrelation": lambda t, p: stats.pearsonr(flat(t), flat(p))[0].mean(),
    "ConcordanceCorrelation": lambda t, p: by_channel(concordance, t, p).mean(),
    "SpearmanCorrelation": lambda t, p: by_channel(stats.spearmanr, t, p)[:, 0],
    "KendallTau": lambda t, p: by_channel(stats.kendalltau, t, p, None)[:, 0].mean(),
    "KappaLoss": kappa_loss,
    "ExactMatch": lambda t, p: sk.accuracy_score(flat(t), flat(p) > 0.3),
    "SSIM": lambda t, p: ssim(luma(t), luma(p)).mean(),
    "MultiScaleSSIM": multi_scale_ssim,
    "PSNR": lambda t, p: -10 * np.log10(((t - p.clip(0, 1)) ** 2).mean((1, 2, 3, 4))).mean(),
    "AreaError": lambda t, p: -10 * np.log10(area_mse(t, p)).mean(),
}
# fmt: on
