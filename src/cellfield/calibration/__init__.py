"""Making simulated samples agree with measured ones, and the distances between samples."""

from cellfield.calibration.distances import Distance, energy_distance, ks1d, ks2d

__all__ = ["Distance", "energy_distance", "ks1d", "ks2d"]
