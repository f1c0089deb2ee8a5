"""Tools for developers of this project. They are not installed."""
