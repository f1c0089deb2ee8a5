"""The vector arithmetic that routines share: float functions, 8-bit codes and long sums."""
