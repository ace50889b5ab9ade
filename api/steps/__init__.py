"""Runs one pass of a program: allocates its results, and shares its loops among threads.

Read `runners`, which uses `outputs` for the results and `task_cuts` for the tasks.
"""
