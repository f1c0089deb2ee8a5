"""A model's description: how it is fed, and what its outputs mean."""
