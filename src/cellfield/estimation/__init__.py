"""Fitting a model to states and loads, and saying how far the fit can be trusted."""

from cellfield.estimation.checks import FitCheck
from cellfield.estimation.fitting import fit
from cellfield.estimation.flags import Estimate, Note
from cellfield.estimation.result import Fit
from cellfield.estimation.selection import Trial
from cellfield.estimation.topology import learn_network

__all__ = ["Estimate", "Fit", "FitCheck", "Note", "Trial", "fit", "learn_network"]
