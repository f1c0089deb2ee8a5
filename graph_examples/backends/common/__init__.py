"""What `neon` and `cl` both need to know of a layer. Each emits its own code from it."""
