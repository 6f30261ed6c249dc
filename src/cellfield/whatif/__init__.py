"""How much more load can the network take?"""

from cellfield.whatif.growth import Refusal, StressCurve, stress_curve
from cellfield.whatif.reference import Reference, busy_hour

__all__ = ["Reference", "Refusal", "StressCurve", "busy_hour", "stress_curve"]
