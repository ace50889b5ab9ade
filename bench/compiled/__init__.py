"""Each iterator, join and sink, driven from Cython beside a hand-written loop."""
