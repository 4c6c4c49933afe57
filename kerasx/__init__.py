"""Checked, fast losses and metrics for Keras 3, on TensorFlow, JAX and torch."""

# First, so that a missing backend gets its explanation.
from kerasx import backend as _backend  # noqa: F401
from kerasx.losses.base import WeightedSumLoss
from kerasx.losses.crossentropy import (
    DiceCrossentropyLoss,
    FocalLoss,
    WeightedBinaryCrossentropy,
    WeightedCategoricalCrossentropy,
    dice_crossentropy_loss,
    focal_loss,
    weighted_binary_crossentropy,
    weighted_categorical_crossentropy,
)
from kerasx.losses.overlap import (
    DiceLoss,
    F1Loss,
    GeneralizedDiceLoss,
    JaccardLoss,
    MatthewsLoss,
    TverskyLoss,
    dice_loss,
    f1_loss,
    generalized_dice_loss,
    jaccard_loss,
    matthews_loss,
    tversky_loss,
)
from kerasx.metrics.agreement import (
    BalancedAccuracy,
    CohenKappa,
    HammingDistance,
    MatthewsCorrelation,
    balanced_accuracy,
    cohen_kappa,
    hamming_distance,
    matthews_correlation,
)
from kerasx.metrics.confusion import ConfusionMatrix, confusion_matrix
from kerasx.metrics.overlap import (
    DiceScore,
    F1Score,
    JaccardScore,
    Precision,
    Recall,
    Specificity,
    dice_score,
    f1_score,
    jaccard_score,
    precision,
    recall,
    specificity,
)
from kerasx.plots import plot_confusion_matrix, plot_segmentation
from kerasx.tensors.encoding import balanced_class_weights, one_hot
from kerasx.training.preflight import preflight

__version__ = "0.1.0"

__all__ = [
    "BalancedAccuracy",
    "CohenKappa",
    "ConfusionMatrix",
    "DiceCrossentropyLoss",
    "DiceLoss",
    "DiceScore",
    "F1Loss",
    "F1Score",
    "FocalLoss",
    "GeneralizedDiceLoss",
    "HammingDistance",
    "JaccardLoss",
    "JaccardScore",
    "MatthewsCorrelation",
    "MatthewsLoss",
    "Precision",
    "Recall",
    "Specificity",
    "TverskyLoss",
    "WeightedBinaryCrossentropy",
    "WeightedCategoricalCrossentropy",
    "WeightedSumLoss",
    "balanced_accuracy",
    "balanced_class_weights",
    "cohen_kappa",
    "confusion_matrix",
    "dice_crossentropy_loss",
    "dice_loss",
    "dice_score",
    "f1_loss",
    "f1_score",
    "focal_loss",
    "generalized_dice_loss",
    "hamming_distance",
    "jaccard_loss",
    "jaccard_score",
    "matthews_correlation",
    "matthews_loss",
    "one_hot",
    "plot_confusion_matrix",
    "plot_segmentation",
    "precision",
    "preflight",
    "recall",
    "specificity",
    "tversky_loss",
    "weighted_binary_crossentropy",
    "weighted_categorical_crossentropy",
]
