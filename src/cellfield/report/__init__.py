"""Pages and output files. Nothing is computed here."""

from cellfield.report.outputs import check_outputs, check_stress_outputs, holding, write_outputs

__all__ = ["check_outputs", "check_stress_outputs", "holding", "write_outputs"]
