"""Atomic writes and the saved-model format. Nothing here imports a heavy package at load."""

from coalign.storage.atomic import ResultFolder, atomic_file, check_output_file
from coalign.storage.models import load_model, save_model, saved_kind

__all__ = ["ResultFolder", "atomic_file", "check_output_file", "load_model", "save_model", "saved_kind"]
