"""Scenario files and site tables, read into the simulator's `Scenario`."""

from cellfield.scenarios.reading import ScenarioInput, open_scenario, parse_setting, read_scenario

__all__ = ["ScenarioInput", "open_scenario", "parse_setting", "read_scenario"]
