"""How much more load can the network take, where is it weakest, and which cells should be relieved?"""

from cellfield.whatif.basis import NO_LOAD, Basis, Refusal, basis_of
from cellfield.whatif.headroom import Curve
from cellfield.whatif.reference import Reference
from cellfield.whatif.regions import Region
from cellfield.whatif.scenario import Outcome
from cellfield.whatif.study import Questions, Study, study
from cellfield.whatif.tipping import ABRUPT_GROWTH, Tipping

__all__ = [
    "ABRUPT_GROWTH",
    "NO_LOAD",
    "Basis",
    "Curve",
    "Outcome",
    "Questions",
    "Reference",
    "Refusal",
    "Region",
    "Study",
    "Tipping",
    "basis_of",
    "study",
]
