"""Gives disguised words their plain spelling, for training and scoring alike.

A spelling is only changed into one that the lexicon knows, so `mp3` and `3시 10분` stay. Once a
text has shown a kind of disguise, less is asked of its other words. Cells are changed in
place, and one that goes is marked GONE until the pass ends.
"""
