"""The distribution of states given loads: exact, sampled and mean-field."""

from cellfield.model.engine import Engine
from cellfield.model.exact import Elimination
from cellfield.model.loads import LoadTransform
from cellfield.model.model import Model

__all__ = ["Elimination", "Engine", "LoadTransform", "Model"]
