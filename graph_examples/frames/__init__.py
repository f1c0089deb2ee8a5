"""Camera frames, and the one pass that makes a network's input of them.

The pass is host code. `geometry` places a frame and weighs its pixels, `colours` converts its rows,
and `resampling` resizes and writes them. `fitting` calls these from Python, and a bundle's
`frames.c` from C. They share the block of memory that `block` describes.
"""
