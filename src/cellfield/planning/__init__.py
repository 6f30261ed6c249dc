"""Calibration for a planner: reading tables, saving calibrators, tuning our simulator, and forecasts."""

from cellfield.planning.calibrator import Calibrator
from cellfield.planning.forecasting import forecast
from cellfield.planning.studies import Calibration, apply_calibrator, calibrate, compare
from cellfield.planning.tuning import tune

__all__ = ["Calibration", "Calibrator", "apply_calibrator", "calibrate", "compare", "forecast", "tune"]
