"""Measurements of a trained model."""

from modellens.metrics.attributes import by_attribute
from modellens.metrics.clusters import cluster_quality
from modellens.metrics.evaluation import evaluate, features, logits, predict
from modellens.metrics.gradcam import grad_cam
from modellens.metrics.reliance import flip_rate, mutual_information, version_logits
from modellens.metrics.screening import patch_probe
from modellens.metrics.theory import theorem_terms

__all__ = [
    "by_attribute",
    "cluster_quality",
    "evaluate",
    "features",
    "flip_rate",
    "grad_cam",
    "logits",
    "mutual_information",
    "patch_probe",
    "predict",
    "theorem_terms",
    "version_logits",
]
