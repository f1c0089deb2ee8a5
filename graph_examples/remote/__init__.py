"""Runs bundles on a board, over ssh or adb.

`connection` carries commands and files, `workspace` keeps those files on the board, `board` learns
what to compile for, and `running` builds a model's bundle and brings back its results.
"""
