"""Recordings in; embeddings, alignments and labels out."""

from coalign.sync.synchronizer import Synchronizer

__all__ = ["Synchronizer"]
