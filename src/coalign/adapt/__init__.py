"""A labelled source and an unlabelled target in, predictions for the target out."""

from coalign.adapt.classifier import DomainAdaptiveClassifier

__all__ = ["DomainAdaptiveClassifier"]
