"""Pages and output files. They show what earlier packages found, and find nothing themselves."""

from cellfield.report.outputs import check_outputs, check_stress_outputs, holding, write_outputs

__all__ = ["check_outputs", "check_stress_outputs", "holding", "write_outputs"]
