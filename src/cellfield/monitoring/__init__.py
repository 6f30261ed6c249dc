"""Is the network in an unusual state for its load, and where?"""

from cellfield.monitoring.incidents import Incident, join_alarms
from cellfield.monitoring.judging import Memory
from cellfield.monitoring.monitor import Monitor
from cellfield.monitoring.snapshots import Snapshots

__all__ = ["Incident", "Memory", "Monitor", "Snapshots", "join_alarms"]
