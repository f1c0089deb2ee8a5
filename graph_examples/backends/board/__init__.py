"""A board as a backend: `neon` and `cl` on another machine, over ssh or adb."""
