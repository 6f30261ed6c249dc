"""Checks for what would mislead: wild loads, two units, running totals and two periods."""
