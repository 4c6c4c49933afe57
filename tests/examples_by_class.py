"""Options and input for each public loss, metric and layer."""

import keras
import numpy as np

import kerasx

random = np.random.default_rng(1)
IDS = random.integers(0, 3, (4, 5, 6))
SOFTMAX = (IDS, (0.05 + 0.85 * random.dirichlet(np.ones(3), IDS.shape)).astype("float32"))
LOGITS = (IDS, random.normal(size=(4, 5, 6, 3)).astype("float32"))
BINARY = ((IDS > 1)[..., None].astype("float32"), LOGITS[1][..., :1])
MULTILABEL = (random.integers(0, 2, (4, 5, 6, 3)), SOFTMAX[1])
DECIDED = (MULTILABEL[0], np.where(SOFTMAX[1] > 0.4, 0.8, 0.3).astype("float32"))
CLEAN = random.random((3, 9, 11, 3)).astype("float32")
IMAGES = (CLEAN, (CLEAN + 0.1 * random.normal(size=CLEAN.shape)).astype("float32"))
VOLUMES = tuple(x.reshape(3, 3, 9, 11, 1) for x in IMAGES)
TWO_SIZES = (CLEAN, IMAGES[1][:, :5, :7])
INSTANCES = (7 * IDS[..., None], np.where(random.random(IDS.shape) < 0.3, 3.0, IDS)[..., None])
CELLS = random.uniform(0.05, 0.95, (2, 4, 5, 6, 3)).astype("float32")
SPOTS = (np.concatenate([IDS[..., None] > 1, CELLS[0, ..., 1:]], axis=-1), CELLS[1])
# Four images of five boxes, each with a class, and predictions near them with a score.
OBJECTS = np.dstack([np.random.default_rng(3).uniform(20, 120, (4, 5, 4)), IDS[..., 0]])
NEAR = OBJECTS + np.pad(6 * LOGITS[1][..., :4, 0], [(0, 0), (0, 0), (0, 1)])
DETECTIONS = (OBJECTS.astype("float32"), np.dstack([NEAR, CELLS[0, ..., 0, 0]]).astype("float32"))
TAGS = ["O", "B-a", "I-a"]
TAGGED = (IDS[:, 0], LOGITS[1][:, 0])
# The output of a CRFHead with three tags, for six tokens, of which some are padding.
CRF_OUTPUTS = np.random.default_rng(2).normal(size=(4, 11, 4)).astype("float32")
CRF_OUTPUTS[..., 3] = np.pad(IDS[:, 1].clip(0, 1), [(0, 0), (0, 5)], constant_values=-1)
SPANS = (np.array([[1, 3], [0, 0], [4, 5], [2, 5]]), LOGITS[1][:, 1, :, :2])
EMBEDDINGS = (IDS[0, :2].reshape(12, 1), LOGITS[1][0, :2].reshape(12, 3))
COSINES = (IDS, 0.85 * np.tanh(LOGITS[1]))  # ArcFace has a step at -0.88
TRIPLES = (np.array([[4], [7], [4], [1], [0]]), LOGITS[1][0, :, :3])
CORNERS = np.random.default_rng(3).random((2, 3, 5, 4)).astype("float32")
# A tenth of the later samples' targets are holes, marked by -1.
TARGETS = (CELLS[0].round(1), CELLS.mean(0))
TARGETS[0][1:][CELLS[0, 1:] < 0.14] = -1
EXTRACTOR_KERNEL = np.random.default_rng(4).normal(0, 0.3, (3, 3, 3, 2)).astype("float32")
SCALES = {"filter_size": 3, "power_factors": [0.4, 0.6]}


def extractor():
    inputs = keras.Input((None, None, 3))
    start = keras.initializers.Constant(EXTRACTOR_KERNEL.tolist())
    features = keras.layers.Conv2D(2, 3, activation="tanh", kernel_initializer=start)(inputs)
    return keras.Model(inputs, [features, keras.layers.AveragePooling2D(2)(features)])


@keras.saving.register_keras_serializable("tests")
def mean_gap(y_true, y_pred, sample_weight=None):
    return np.average(abs(y_true - y_pred).reshape(len(y_pred), -1).mean(1), weights=sample_weight)


# Options and a batch for each class. Between them, they take every path of the shared code.
EXAMPLES = {
    "WholeSetScore": ({"function": mean_gap}, IMAGES),
    "DiceLoss": ({"from_logits": True, "target_class_ids": [2, 1]}, LOGITS),
    "JaccardLoss": ({"from_logits": True}, BINARY),
    "TverskyLoss": ({"alpha": 0.3, "beta": 0.7, "gamma": 0.75, "multilabel": True}, MULTILABEL),
    "GeneralizedDiceLoss": ({"class_weights": {1: 2}}, SOFTMAX),
    "F1Loss": ({"beta": 2, "average": "weighted"}, SOFTMAX),
    "MatthewsLoss": ({"from_logits": True}, LOGITS),
    "WeightedCategoricalCrossentropy": (
        {"class_weights": [1, 4, 9], "label_smoothing": 0.1, "normalize": "weights"},
        SOFTMAX,
    ),
    "WeightedBinaryCrossentropy": ({"positive_weight": [1, 2, 3]}, MULTILABEL),
    "FocalLoss": ({"from_logits": True, "class_weights": [0.75, 0.25]}, BINARY),
    "DiceCrossentropyLoss": ({"from_logits": True, "label_smoothing": 0.1}, LOGITS),
    "WeightedSumLoss": (
        {"losses": [kerasx.dice_loss, kerasx.FocalLoss()], "weights": [1, 0.5]},
        SOFTMAX,
    ),
    "BoundaryLoss": ({"spacing": (2, 0.5), "target_class_ids": [1, 2]}, SOFTMAX),
    "HausdorffLoss": ({"multilabel": True}, DECIDED),
    "HausdorffDistance": ({"percentile": 95, "spacing": (2, 0.5)}, SOFTMAX),
    "AverageSurfaceDistance": ({"from_logits": True}, BINARY),
    "SurfaceDice": ({"tolerance": [1, 0], "average": None}, LOGITS),
    "SpotOffsetLoss": ({"per_sample": True}, SPOTS),
    "SpotLoss": ({"presence": "dice", "from_logits": True}, SPOTS),
    "SpotF1Score": ({"cell_size": 4, "integral": True, "num_cutoffs": 5}, SPOTS),
    "PanopticQuality": ({"parts": True}, INSTANCES),
    "ObjectF1Score": ({"iou_threshold": 0.6, "per_sample": True}, INSTANCES),
    "LovaszLoss": ({"from_logits": True, "present_only": True}, LOGITS),
    "CenterlineDiceLoss": ({"from_logits": True, "iterations": 1, "target_class_ids": [1]}, LOGITS),
    "TopKCrossentropy": ({"from_logits": True, "fraction": 0.25, "class_weights": {1: 4}}, LOGITS),
    "AUROC": ({"from_logits": True, "average": None}, LOGITS),
    "AveragePrecision": ({"multilabel": True, "average": "micro"}, MULTILABEL),
    "CalibrationError": ({"norm": "l2"}, SOFTMAX),
    "DiceScore": ({"average": None, "class_names": ["a", "b", "c"]}, SOFTMAX),
    "JaccardScore": ({"per_sample": True, "target_class_ids": [1, 2]}, LOGITS),
    "F1Score": ({"beta": 2, "from_logits": True, "threshold": 0.4}, BINARY),
    "Precision": ({"multilabel": True, "average": "micro"}, MULTILABEL),
    "Recall": ({"average": "weighted", "class_weights": {0: 3}}, SOFTMAX),
    "Specificity": ({"per_sample": True, "average": None}, SOFTMAX),
    "BalancedAccuracy": ({}, SOFTMAX),
    "MatthewsCorrelation": ({"multilabel": True}, MULTILABEL),
    "CohenKappa": ({"weighting": "linear"}, SOFTMAX),
    "HammingDistance": ({"from_logits": True}, BINARY),
    "ConfusionMatrix": ({}, SOFTMAX),
    "SSIMLoss": ({"filter_size": (2, 3, 5), "value_range": (-1, 1)}, VOLUMES),
    "MultiScaleSSIMLoss": (SCALES, IMAGES),
    "LocalCorrelationLoss": ({"filter_size": 3}, IMAGES),
    "CharbonnierLoss": ({"epsilon": 0.05}, IMAGES),
    "GradientDifferenceLoss": ({"alpha": 2}, VOLUMES),
    "AreaErrorLoss": ({"kind": "rmse", "pred_grid": "hexagonal"}, TWO_SIZES),
    "FourierLoss": ({}, IMAGES),
    "PerceptualLoss": ({"extractor": extractor(), "output_weights": [1, 2], "kind": "mse"}, IMAGES),
    "DeepSupervisionLoss": ({"loss": kerasx.DiceLoss()}, SOFTMAX),
    "MeanLoss": ({"loss": kerasx.CharbonnierLoss()}, IMAGES),
    "LesionWiseDice": ({"dilation": 0, "min_volume": 1}, SOFTMAX),
    "LesionWiseHausdorffDistance": (
        {"dilation": 1, "min_volume": 0, "regions": {"a": (1, 2)}},
        SOFTMAX,
    ),
    "ObjectAveragePrecision": ({"connectivity": 1, "from_logits": True}, BINARY),
    "SpanLoss": ({}, SPANS),
    "SpanOverlap": ({"max_answer_length": 3, "parts": True}, SPANS),
    "CRFLoss": ({}, (TAGGED[0], CRF_OUTPUTS)),
    "BestPathScore": ({"metric": kerasx.Recall()}, (TAGGED[0], CRF_OUTPUTS)),
    "EntityF1Score": ({"tags": TAGS, "strict": True, "parts": True}, TAGGED),
    "LanguageModelLoss": ({"from_logits": True}, TAGGED),
    "Perplexity": ({"from_logits": True}, TAGGED),
    "TripletLoss": ({}, EMBEDDINGS),
    "SupervisedContrastiveLoss": ({"temperature": 0.5}, EMBEDDINGS),
    "RetrievalHitRate": ({"top_k": 2}, EMBEDDINGS),
    "RetrievalAveragePrecision": ({"distance": "euclidean"}, EMBEDDINGS),
    "FrechetDistance": ({}, (LOGITS[1][1, :2].reshape(12, 3), EMBEDDINGS[1])),
    "ContrastiveLoss": ({"margin": 0.6}, (BINARY[0], SOFTMAX[1][..., :1])),
    "BoxAveragePrecision": ({"box_format": "xywh", "max_detections": 2}, DETECTIONS),
    "ArcFaceLoss": ({"scale": 4}, COSINES),
    "CosFaceLoss": ({"scale": 4, "class_weights": [1, 2, 3]}, COSINES),
    "InBatchNegativesLoss": ({"temperature": 0.5, "symmetric": True}, TRIPLES),
    "BoxIoULoss": ({"kind": "diou", "box_format": "xywh"}, tuple(CORNERS)),
    "PinballLoss": ({"quantile": [0.1, 0.5, 0.9]}, (BINARY[0], SOFTMAX[1])),
    "MeanAbsoluteErrorLoss": ({"ignore_value": -1}, TARGETS),
    "MeanSquaredErrorLoss": ({}, TARGETS),
    "HuberLoss": ({"delta": 0.2, "ignore_value": -1}, TARGETS),
    "MeanAbsoluteError": ({"ignore_value": -1, "average": None}, TARGETS),
    "RootMeanSquaredError": ({"average": "micro"}, TARGETS),
    "AbsoluteRelativeError": ({"ignore_value": -1}, TARGETS),
    "EndpointError": ({"ignore_value": -1}, TARGETS),
    "R2Score": ({"ignore_value": -1, "average": None}, TARGETS),
    "PearsonCorrelation": ({"ignore_value": float("nan")}, TARGETS),
    "ConcordanceCorrelation": ({"ignore_value": -1}, TARGETS),
    "SpearmanCorrelation": ({"ignore_value": -1, "average": None, "max_rows": 2000}, TARGETS),
    "KendallTau": ({"max_rows": 2000}, TARGETS),
    "KappaLoss": ({"from_logits": True}, LOGITS),
    "ExactMatch": ({"threshold": 0.3}, MULTILABEL),
    "SSIM": ({"filter_size": 3, "luma": True, "crop_border": 1}, IMAGES),
    "MultiScaleSSIM": (SCALES, IMAGES),
    "PSNR": ({"clip": True}, VOLUMES),
    "AreaError": ({"kind": "psnr", "true_grid": "hexagonal"}, TWO_SIZES),
}
TOKENS = random.normal(size=(2, 5, 4)).astype("float32")
REAL = np.array([[0, 1, 1, 1, 0], [1, 1, 1, 0, 0]], bool)
OFFSETS = np.array([-200, -3, 0, 20])
FEATURES = random.normal(size=(2, 5, 7, 4)).astype("float32")
IN_REGION = random.random((2, 5, 7)) > 0.2
HEADS = {"num_heads": 2, "key_dim": 3}
# Options, inputs, and the first input's mask.
LAYER_EXAMPLES = {
    "RelativePositionBias": ({"num_heads": 2, "max_distance": 64}, [OFFSETS], None),
    "ALiBiBias": ({"num_heads": 3}, [OFFSETS], None),
    "SelfAttention": (
        {**HEADS, "position_bias": kerasx.RelativePositionBias(2), "num_key_value_heads": 1},
        [TOKENS],
        REAL,
    ),
    "CrossAttention": ({**HEADS, "value_dim": 2, "causal": True}, [TOKENS, -TOKENS[:, :3]], REAL),
    "SqueezeExcitation": ({"reduction_ratio": 2}, [TOKENS], REAL),
    "ConvolutionalBlockAttention": ({"reduction_ratio": 2}, [FEATURES], IN_REGION),
    "AttentionGate": ({}, [FEATURES, FEATURES[:, :3, :3, :2]], IN_REGION),
    "SequencePooling": ({"mode": "attention"}, [TOKENS], REAL),
    "SequenceClassificationHead": ({"num_classes": 3, "hidden_dim": 4}, [TOKENS], REAL),
    # 20 bits, since finite differences see the straight-through slope only on a fine grid.
    "FakeQuantization": (
        {"num_bits": 20, "axis": -1, "affine": True, "initial_range": (-4, 5)},
        [TOKENS],
        REAL,
    ),
    "FakeQuantizedWeights": ({"layer": keras.layers.Dense(3), "num_bits": 3}, [TOKENS], REAL),
    "LogNormalization": (
        {"log_features": [0, -1], "mean": [0.5, 0, 1, 0.25], "deviation": [0.5, 1, 2, 1]},
        [abs(TOKENS)],
        REAL,
    ),
    "RotaryPositions": ({"fraction": 0.5, "interleaved": True}, [TOKENS], REAL),
    "WeightNormalization": ({"layer": keras.layers.Dense(3), "initial_scale": 2}, [TOKENS], REAL),
    "StochasticDepth": ({"survival_probability": 0.8}, [TOKENS], REAL),
    "CosineHead": ({"num_classes": 3, "sub_centers": 2}, [FEATURES], IN_REGION),
    # Under a mask it gives -inf, which the checks cannot subtract. test_spans.py has the masks.
    "SpanHead": ({"hidden_dim": 3}, [TOKENS], None),
    "CRFHead": ({"tags": 3}, [TOKENS], REAL),
    "LanguageModelHead": ({"vocabulary_size": 3, "use_bias": True, "soft_cap": 2}, [TOKENS], REAL),
    "TokenClassificationHead": ({"num_classes": 3}, [TOKENS], REAL),
}
# tests/images/test_area.py has the error of the first two. The last keeps whole images as its rows.
NEED_STATIC_SIZES = {"AreaErrorLoss", "AreaError", "WholeSetScore"}
# tests/base/test_host.py has the error of these.
NEED_HOST = {"SpotF1Score", "PanopticQuality"} | {
    x for x in EXAMPLES if x.startswith(("Les", "Obj"))
}
# These have no options but the losses that they hold.
WRAPPERS = {"WeightedSumLoss", "DeepSupervisionLoss"}


def kin_of(name):
    """Classes of one subject and base differ only in their formulas."""
    kind = getattr(kerasx, name)
    return kind.__module__.split(".")[1], kind.__bases__[-1]


ONE_OF_EACH_KIN = sorted({kin_of(x): x for x in sorted(EXAMPLES)}.values())


def weights_shape(name):
    """That of the weights per position for the example."""
    y_true, y_pred = EXAMPLES[name][1]
    if y_pred is DETECTIONS[1] or y_pred is SPANS[1]:
        return y_pred.shape[:1]
    return y_true.shape if y_pred is CRF_OUTPUTS else y_pred.shape[:-1]
