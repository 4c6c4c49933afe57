"""Checked, fast losses, metrics and layers for Keras 3, on TensorFlow, JAX and torch."""

# This comes first, so that a missing backend gets its explanation.
from kerasx import backend as _backend  # noqa: F401

# isort: split
from kerasx import extend as extend
from kerasx.base.loss_sums import WeightedSumLoss
from kerasx.classification.agreement import (
    BalancedAccuracy,
    CohenKappa,
    HammingDistance,
    MatthewsCorrelation,
    balanced_accuracy,
    cohen_kappa,
    hamming_distance,
    matthews_correlation,
)
from kerasx.classification.calibration import CalibrationError, calibration_error
from kerasx.classification.class_scores import (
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
from kerasx.classification.confusion_table import ConfusionMatrix, confusion_matrix
from kerasx.classification.crossentropy import (
    WeightedBinaryCrossentropy,
    WeightedCategoricalCrossentropy,
    weighted_binary_crossentropy,
    weighted_categorical_crossentropy,
)
from kerasx.classification.curves import best_threshold
from kerasx.classification.dice_crossentropy import DiceCrossentropyLoss, dice_crossentropy_loss
from kerasx.classification.exact_match import ExactMatch, exact_match
from kerasx.classification.focal import FocalLoss, focal_loss
from kerasx.classification.label_helpers import balanced_class_weights, one_hot
from kerasx.classification.overlap_losses import (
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
from kerasx.classification.ranking import AUROC, AveragePrecision, auroc, average_precision
from kerasx.classification.top_k import TopKCrossentropy, top_k_crossentropy
from kerasx.detection.box_metric import BoxAveragePrecision, box_average_precision
from kerasx.detection.box_overlap import box_iou
from kerasx.detection.boxes import BoxIoULoss, box_iou_loss
from kerasx.detection.point_matching import match_points
from kerasx.detection.spot_encoding import decode_spots, encode_spots
from kerasx.detection.spot_losses import (
    SpotLoss,
    SpotOffsetLoss,
    combined_bce_rmse,
    combined_dice_rmse,
    combined_f1_rmse,
    spot_loss,
    spot_rmse,
)
from kerasx.detection.spot_metric import SpotF1Score, spot_f1_score
from kerasx.embeddings.contrastive import (
    ContrastiveLoss,
    SupervisedContrastiveLoss,
    contrastive_loss,
    supervised_contrastive_loss,
)
from kerasx.embeddings.cosine_head import CosineHead
from kerasx.embeddings.frechet import FrechetDistance, frechet_distance
from kerasx.embeddings.in_batch import InBatchNegativesLoss, in_batch_negatives_loss
from kerasx.embeddings.margins import ArcFaceLoss, CosFaceLoss, arc_face_loss, cos_face_loss
from kerasx.embeddings.retrieval import (
    RetrievalAveragePrecision,
    RetrievalHitRate,
    retrieval_average_precision,
    retrieval_hit_rate,
)
from kerasx.embeddings.sampling import balanced_batches
from kerasx.embeddings.triplets import TripletLoss, triplet_loss
from kerasx.federated.metric_merging import merge_metric_states
from kerasx.federated.metric_state import metric_state
from kerasx.federated.model_weights import ModelWeights
from kerasx.federated.weight_averaging import average_weights
from kerasx.images.area_error import AreaError, AreaErrorLoss, area_error, area_error_loss
from kerasx.images.area_resample import area_resample
from kerasx.images.attention_gate import AttentionGate
from kerasx.images.channel_attention import ConvolutionalBlockAttention, SqueezeExcitation
from kerasx.images.fourier import FourierLoss, fourier_loss
from kerasx.images.local_correlation import LocalCorrelationLoss, local_correlation_loss
from kerasx.images.perceptual import PerceptualLoss, perceptual_loss
from kerasx.images.pixel_losses import (
    CharbonnierLoss,
    GradientDifferenceLoss,
    charbonnier_loss,
    gradient_difference_loss,
)
from kerasx.images.psnr import PSNR, psnr
from kerasx.images.ssim_losses import MultiScaleSSIMLoss, SSIMLoss, ms_ssim_loss, ssim_loss
from kerasx.images.ssim_metrics import SSIM, MultiScaleSSIM, ms_ssim, ssim, ssim_map
from kerasx.plots.attention import plot_attention
from kerasx.plots.autocorrelation import plot_autocorrelation_time
from kerasx.plots.calibration import plot_calibration
from kerasx.plots.confusion import plot_confusion_matrix
from kerasx.plots.curves import plot_precision_recall, plot_roc
from kerasx.plots.image_comparison import plot_image_comparison
from kerasx.plots.segmentation import plot_segmentation
from kerasx.quantization.activations import FakeQuantization
from kerasx.quantization.fake_quantize import fake_quantize
from kerasx.quantization.kernel_weights import FakeQuantizedWeights
from kerasx.regression.correlations import (
    ConcordanceCorrelation,
    PearsonCorrelation,
    R2Score,
    concordance_correlation,
    pearson_correlation,
    r2_score,
)
from kerasx.regression.errors import (
    AbsoluteRelativeError,
    EndpointError,
    MeanAbsoluteError,
    RootMeanSquaredError,
    absolute_relative_error,
    endpoint_error,
    mean_absolute_error,
    root_mean_squared_error,
)
from kerasx.regression.kappa import KappaLoss, kappa_loss
from kerasx.regression.losses import (
    HuberLoss,
    MeanAbsoluteErrorLoss,
    MeanSquaredErrorLoss,
    huber_loss,
    mean_absolute_error_loss,
    mean_squared_error_loss,
)
from kerasx.regression.pinball import PinballLoss, pinball_loss
from kerasx.regression.ranks import (
    KendallTau,
    SpearmanCorrelation,
    kendall_tau,
    spearman_correlation,
)
from kerasx.reporting.bootstrap import bootstrap
from kerasx.reporting.table import Table
from kerasx.reporting.whole_set_score import WholeSetScore, whole_set_score
from kerasx.scientific.autocorrelation import autocorrelation_time
from kerasx.scientific.log_normalization import LogNormalization
from kerasx.segmentation.boundary_losses import (
    BoundaryLoss,
    HausdorffLoss,
    boundary_loss,
    hausdorff_loss,
)
from kerasx.segmentation.case_scoring import Case
from kerasx.segmentation.cases import score_cases
from kerasx.segmentation.centerline import CenterlineDiceLoss, centerline_dice_loss
from kerasx.segmentation.components import keep_largest_component, remove_small_components
from kerasx.segmentation.distance_maps import distance_transform, signed_distance_map
from kerasx.segmentation.instance_metrics import (
    ObjectAveragePrecision,
    ObjectF1Score,
    PanopticQuality,
    object_average_precision,
    object_f1_score,
    panoptic_quality,
)
from kerasx.segmentation.lesion_metrics import (
    LesionWiseDice,
    LesionWiseHausdorffDistance,
    lesion_wise_dice,
    lesion_wise_hausdorff_distance,
)
from kerasx.segmentation.lovasz import LovaszLoss, lovasz_loss
from kerasx.segmentation.region_painting import from_regions
from kerasx.segmentation.report import Report
from kerasx.segmentation.surface_metrics import (
    AverageSurfaceDistance,
    HausdorffDistance,
    SurfaceDice,
    average_surface_distance,
    hausdorff_distance,
    surface_dice,
)
from kerasx.segmentation.surface_search import surface_distances
from kerasx.segmentation.tiles import predict_tiled
from kerasx.sequences.crf import crf_decode, crf_log_likelihood
from kerasx.sequences.crf_head import CRFHead
from kerasx.sequences.crf_loss import CRFLoss, crf_loss
from kerasx.sequences.cross_attention import CrossAttention
from kerasx.sequences.heads import SequenceClassificationHead, TokenClassificationHead
from kerasx.sequences.language_model_head import LanguageModelHead
from kerasx.sequences.position_bias import ALiBiBias, RelativePositionBias
from kerasx.sequences.rotary import RotaryPositions
from kerasx.sequences.self_attention import SelfAttention
from kerasx.sequences.sequence_pooling import SequencePooling
from kerasx.sequences.span_head import SpanHead
from kerasx.sequences.span_loss import SpanLoss, span_loss
from kerasx.sequences.span_overlap import SpanOverlap, span_overlap
from kerasx.sequences.tagging_metrics import (
    BestPathScore,
    EntityF1Score,
    best_path_score,
    entity_f1_score,
)
from kerasx.sequences.token_losses import (
    LanguageModelLoss,
    Perplexity,
    language_model_loss,
    perplexity,
)
from kerasx.sequences.token_probabilities import token_log_probabilities
from kerasx.structures.checking import check_structure, infer_spec
from kerasx.structures.conversion import to_tensors
from kerasx.structures.specs import TensorSpec
from kerasx.structures.tensors import flatten_tensors, has_tensors, to_numpy
from kerasx.training.deep_supervision import DeepSupervisionLoss, deep_supervision_loss
from kerasx.training.gan import GAN
from kerasx.training.loss_terms import MeanLoss, mean_loss, term_metrics
from kerasx.training.loss_weights import LossWeightScheduler
from kerasx.training.multi_optimizer import MultiOptimizerModel
from kerasx.training.objectives import Objective
from kerasx.training.preflight import preflight
from kerasx.training.raise_on_invalid import RaiseOnInvalidInput
from kerasx.training.score_predictions import ScorePredictions
from kerasx.training.stochastic_depth import StochasticDepth
from kerasx.training.weight_normalization import WeightNormalization

__version__ = "0.3.0"

__all__ = [
    "AUROC",
    "GAN",
    "PSNR",
    "SSIM",
    "ALiBiBias",
    "AbsoluteRelativeError",
    "ArcFaceLoss",
    "AreaError",
    "AreaErrorLoss",
    "AttentionGate",
    "AveragePrecision",
    "AverageSurfaceDistance",
    "BalancedAccuracy",
    "BestPathScore",
    "BoundaryLoss",
    "BoxAveragePrecision",
    "BoxIoULoss",
    "CRFHead",
    "CRFLoss",
    "CalibrationError",
    "Case",
    "CenterlineDiceLoss",
    "CharbonnierLoss",
    "CohenKappa",
    "ConcordanceCorrelation",
    "ConfusionMatrix",
    "ContrastiveLoss",
    "ConvolutionalBlockAttention",
    "CosFaceLoss",
    "CosineHead",
    "CrossAttention",
    "DeepSupervisionLoss",
    "DiceCrossentropyLoss",
    "DiceLoss",
    "DiceScore",
    "EndpointError",
    "EntityF1Score",
    "ExactMatch",
    "F1Loss",
    "F1Score",
    "FakeQuantization",
    "FakeQuantizedWeights",
    "FocalLoss",
    "FourierLoss",
    "FrechetDistance",
    "GeneralizedDiceLoss",
    "GradientDifferenceLoss",
    "HammingDistance",
    "HausdorffDistance",
    "HausdorffLoss",
    "HuberLoss",
    "InBatchNegativesLoss",
    "JaccardLoss",
    "JaccardScore",
    "KappaLoss",
    "KendallTau",
    "LanguageModelHead",
    "LanguageModelLoss",
    "LesionWiseDice",
    "LesionWiseHausdorffDistance",
    "LocalCorrelationLoss",
    "LogNormalization",
    "LossWeightScheduler",
    "LovaszLoss",
    "MatthewsCorrelation",
    "MatthewsLoss",
    "MeanAbsoluteError",
    "MeanAbsoluteErrorLoss",
    "MeanLoss",
    "MeanSquaredErrorLoss",
    "ModelWeights",
    "MultiOptimizerModel",
    "MultiScaleSSIM",
    "MultiScaleSSIMLoss",
    "ObjectAveragePrecision",
    "ObjectF1Score",
    "Objective",
    "PanopticQuality",
    "PearsonCorrelation",
    "PerceptualLoss",
    "Perplexity",
    "PinballLoss",
    "Precision",
    "R2Score",
    "RaiseOnInvalidInput",
    "Recall",
    "RelativePositionBias",
    "Report",
    "RetrievalAveragePrecision",
    "RetrievalHitRate",
    "RootMeanSquaredError",
    "RotaryPositions",
    "SSIMLoss",
    "ScorePredictions",
    "SelfAttention",
    "SequenceClassificationHead",
    "SequencePooling",
    "SpanHead",
    "SpanLoss",
    "SpanOverlap",
    "SpearmanCorrelation",
    "Specificity",
    "SpotF1Score",
    "SpotLoss",
    "SpotOffsetLoss",
    "SqueezeExcitation",
    "StochasticDepth",
    "SupervisedContrastiveLoss",
    "SurfaceDice",
    "Table",
    "TensorSpec",
    "TokenClassificationHead",
    "TopKCrossentropy",
    "TripletLoss",
    "TverskyLoss",
    "WeightNormalization",
    "WeightedBinaryCrossentropy",
    "WeightedCategoricalCrossentropy",
    "WeightedSumLoss",
    "WholeSetScore",
    "absolute_relative_error",
    "arc_face_loss",
    "area_error",
    "area_error_loss",
    "area_resample",
    "auroc",
    "autocorrelation_time",
    "average_precision",
    "average_surface_distance",
    "average_weights",
    "balanced_accuracy",
    "balanced_batches",
    "balanced_class_weights",
    "best_path_score",
    "best_threshold",
    "bootstrap",
    "boundary_loss",
    "box_average_precision",
    "box_iou",
    "box_iou_loss",
    "calibration_error",
    "centerline_dice_loss",
    "charbonnier_loss",
    "check_structure",
    "cohen_kappa",
    "combined_bce_rmse",
    "combined_dice_rmse",
    "combined_f1_rmse",
    "concordance_correlation",
    "confusion_matrix",
    "contrastive_loss",
    "cos_face_loss",
    "crf_decode",
    "crf_log_likelihood",
    "crf_loss",
    "decode_spots",
    "deep_supervision_loss",
    "dice_crossentropy_loss",
    "dice_loss",
    "dice_score",
    "distance_transform",
    "encode_spots",
    "endpoint_error",
    "entity_f1_score",
    "exact_match",
    "f1_loss",
    "f1_score",
    "fake_quantize",
    "flatten_tensors",
    "focal_loss",
    "fourier_loss",
    "frechet_distance",
    "from_regions",
    "generalized_dice_loss",
    "gradient_difference_loss",
    "hamming_distance",
    "has_tensors",
    "hausdorff_distance",
    "hausdorff_loss",
    "huber_loss",
    "in_batch_negatives_loss",
    "infer_spec",
    "jaccard_loss",
    "jaccard_score",
    "kappa_loss",
    "keep_largest_component",
    "kendall_tau",
    "language_model_loss",
    "lesion_wise_dice",
    "lesion_wise_hausdorff_distance",
    "local_correlation_loss",
    "lovasz_loss",
    "match_points",
    "matthews_correlation",
    "matthews_loss",
    "mean_absolute_error",
    "mean_absolute_error_loss",
    "mean_loss",
    "mean_squared_error_loss",
    "merge_metric_states",
    "metric_state",
    "ms_ssim",
    "ms_ssim_loss",
    "object_average_precision",
    "object_f1_score",
    "one_hot",
    "panoptic_quality",
    "pearson_correlation",
    "perceptual_loss",
    "perplexity",
    "pinball_loss",
    "plot_attention",
    "plot_autocorrelation_time",
    "plot_calibration",
    "plot_confusion_matrix",
    "plot_image_comparison",
    "plot_precision_recall",
    "plot_roc",
    "plot_segmentation",
    "precision",
    "predict_tiled",
    "preflight",
    "psnr",
    "r2_score",
    "recall",
    "remove_small_components",
    "retrieval_average_precision",
    "retrieval_hit_rate",
    "root_mean_squared_error",
    "score_cases",
    "signed_distance_map",
    "span_loss",
    "span_overlap",
    "spearman_correlation",
    "specificity",
    "spot_f1_score",
    "spot_loss",
    "spot_rmse",
    "ssim",
    "ssim_loss",
    "ssim_map",
    "supervised_contrastive_loss",
    "surface_dice",
    "surface_distances",
    "term_metrics",
    "to_numpy",
    "to_tensors",
    "token_log_probabilities",
    "top_k_crossentropy",
    "triplet_loss",
    "tversky_loss",
    "weighted_binary_crossentropy",
    "weighted_categorical_crossentropy",
    "whole_set_score",
]
