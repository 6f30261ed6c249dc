"""The main job, from exports to findings, and the files that remember it."""

from cellfield.analysis.clock import Clock
from cellfield.analysis.demo import write_demo_inputs
from cellfield.analysis.findings import Finding
from cellfield.analysis.model_file import SavedModel, load_model
from cellfield.analysis.pipeline import analyze, run
from cellfield.analysis.result import Analysis
from cellfield.analysis.settings import Settings, gather_settings

__all__ = [
    "Analysis",
    "Clock",
    "Finding",
    "SavedModel",
    "Settings",
    "analyze",
    "gather_settings",
    "load_model",
    "run",
    "write_demo_inputs",
]
