"""Is the network as a whole in an unusual state for its load?"""

from cellfield.monitoring.monitor import Monitor

__all__ = ["Monitor"]
