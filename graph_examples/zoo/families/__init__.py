"""Blocks that the networks of one family share."""
