"""Holds the settings and the threads that every other room uses.

Read `settings`, then `threads`. `memo` is the dictionary behind the caches.
"""
