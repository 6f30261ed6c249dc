"""From exports, cell lists and neighbour lists to observations and their network."""

from cellfield.tables.clusters import Classifier
from cellfield.tables.inspection import Inspection, inspect_exports
from cellfield.tables.observations import Observations
from cellfield.tables.reading import read_observations
from cellfield.tables.source import Source
from cellfield.tables.suggestions import suggest_congestion_rule
from cellfield.tables.timeline import could_be_clock_change
from cellfield.tables.topology import read_network

__all__ = [
    "Classifier",
    "Inspection",
    "Observations",
    "Source",
    "could_be_clock_change",
    "inspect_exports",
    "read_network",
    "read_observations",
    "suggest_congestion_rule",
]
