"""Judges outputs and layers against what they should be."""
