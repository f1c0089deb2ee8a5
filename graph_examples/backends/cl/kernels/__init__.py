"""Generators of OpenCL C. They read shapes and types, never a name or a weight's value."""
