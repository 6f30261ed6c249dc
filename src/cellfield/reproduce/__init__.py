"""Published experiments, run again, with a computed verdict on each of their claims."""

from cellfield.reproduce.ising import IsingReproduction, reproduce_ising

__all__ = ["IsingReproduction", "reproduce_ising"]
