"""Diagnose a mobile network as a whole from its per-cell counters."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cellfield.analysis import analyze as analyze
    from cellfield.analysis import load_model as load_model
    from cellfield.analysis import stress as stress
    from cellfield.analysis import watch as watch
    from cellfield.calibration import energy_distance as energy_distance
    from cellfield.calibration import ks2d as ks2d
    from cellfield.errors import CellfieldError as CellfieldError
    from cellfield.errors import InputError as InputError
    from cellfield.estimation import fit as fit
    from cellfield.estimation import learn_network as learn_network
    from cellfield.model import Model as Model
    from cellfield.monitoring import Monitor as Monitor
    from cellfield.network import Network as Network
    from cellfield.planning import Calibrator as Calibrator
    from cellfield.planning import apply_calibrator as apply_calibrator
    from cellfield.planning import calibrate as calibrate
    from cellfield.planning import compare as compare
    from cellfield.planning import forecast as forecast
    from cellfield.planning import tune as tune
    from cellfield.radio import Scenario as Scenario
    from cellfield.radio import preset as preset
    from cellfield.radio import simulate as simulate
    from cellfield.report import write_outputs as write_outputs
    from cellfield.report.calibration_page import write_calibration as write_calibration
    from cellfield.report.ising_page import write_ising_reproduction as write_ising_reproduction
    from cellfield.report.nour_page import write_calibration_reproduction as write_calibration_reproduction
    from cellfield.report.simulation_outputs import write_simulation as write_simulation
    from cellfield.reproduce import reproduce_ising as reproduce_ising
    from cellfield.reproduce.calibration import reproduce_calibration as reproduce_calibration
    from cellfield.scenarios import read_scenario as read_scenario
    from cellfield.tables import Source as Source
    from cellfield.tables import inspect_exports as inspect_exports
    from cellfield.tables import read_network as read_network
    from cellfield.tables import read_observations as read_observations

# Names load on first use, so that `cellfield --help` does not wait for NumPy.
_HOMES = {
    "CellfieldError": "errors",
    "InputError": "errors",
    "fit": "estimation",
    "learn_network": "estimation",
    "Model": "model",
    "Monitor": "monitoring",
    "Network": "network",
    "analyze": "analysis",
    "load_model": "analysis",
    "stress": "analysis",
    "watch": "analysis",
    "write_outputs": "report",
    "reproduce_ising": "reproduce",
    "write_ising_reproduction": "report.ising_page",
    "Scenario": "radio",
    "preset": "radio",
    "simulate": "radio",
    "read_scenario": "scenarios",
    "write_simulation": "report.simulation_outputs",
    "ks2d": "calibration",
    "energy_distance": "calibration",
    "Calibrator": "planning",
    "calibrate": "planning",
    "compare": "planning",
    "apply_calibrator": "planning",
    "tune": "planning",
    "forecast": "planning",
    "write_calibration": "report.calibration_page",
    "reproduce_calibration": "reproduce.calibration",
    "write_calibration_reproduction": "report.nour_page",
    "Source": "tables",
    "inspect_exports": "tables",
    "read_network": "tables",
    "read_observations": "tables",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cellfield' has no attribute {name!r}")
    return getattr(import_module(f"cellfield.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
