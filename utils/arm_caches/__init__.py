"""Simulates a Raspberry Pi 5's data caches under four threads, and models its time from them."""
