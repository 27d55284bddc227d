"""The converters, by family. Importing this declares them all."""

from gecore.frontends.tensorflow.converters import arithmetic, arrays, control, layers, lists, spectra, variables

__all__ = ["arithmetic", "arrays", "control", "layers", "lists", "spectra", "variables"]
