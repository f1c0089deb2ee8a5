"""Turns a network's outputs into answers, by host code that Python and a bundle's C both call.

`decoders` describes and runs the routines, `layouts` finds each detector's values among its
outputs, and the other files write the code.
"""
