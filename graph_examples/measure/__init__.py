"""Timing, profiles, layer comparison and benchmark reports. Import each module by its name."""
