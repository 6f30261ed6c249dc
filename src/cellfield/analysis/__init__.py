"""The main job, from exports to findings, and the files that remember it."""

from cellfield.analysis.alarm_log import AlarmLog
from cellfield.analysis.clock import Clock
from cellfield.analysis.demo import write_demo_inputs
from cellfield.analysis.findings import Finding
from cellfield.analysis.model_file import SavedModel, load_model
from cellfield.analysis.pipeline import analyze, run
from cellfield.analysis.result import Analysis
from cellfield.analysis.settings import Settings, gather_settings
from cellfield.analysis.stress_findings import stress_findings
from cellfield.analysis.stress_result import Stress, stress_summary
from cellfield.analysis.stressing import stress
from cellfield.analysis.watch_state import STATE_NAME
from cellfield.analysis.watching import Watch, watch

__all__ = [
    "STATE_NAME",
    "AlarmLog",
    "Analysis",
    "Clock",
    "Finding",
    "SavedModel",
    "Settings",
    "Stress",
    "Watch",
    "analyze",
    "gather_settings",
    "load_model",
    "run",
    "stress",
    "stress_findings",
    "stress_summary",
    "watch",
    "write_demo_inputs",
]
