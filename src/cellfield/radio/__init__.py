"""A radio network simulator: UMTS, and the load coupling of LTE and NR. It knows nothing of the model."""

from cellfield.radio.presets import preset
from cellfield.radio.scenario import Scenario
from cellfield.radio.simulator import Simulator, Snapshots, simulate

__all__ = ["Scenario", "Simulator", "Snapshots", "preset", "simulate"]
