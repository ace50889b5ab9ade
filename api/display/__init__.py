"""Shows a tensor as text, and in notebooks.

Read `text_html`, which draws on `pick_entries` and `spy`.
"""
