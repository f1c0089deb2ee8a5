"""A board as a backend: `neon` and `cl` on another machine, over ssh or adb.

`connection` starts an agent on the board, and `link` exchanges messages with it. Through that,
`workspace` keeps files there and `server` runs programs. `machine` learns what to compile for, and
`backend` and `program` do for a session what a target on this machine does.
"""
