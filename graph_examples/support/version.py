"""The numbers of this release, and of the format of its commands' JSON."""

__version__ = "0.2.0"
JSON_VERSION = 1
