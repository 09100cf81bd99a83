"""Decoded messages in, verdicts out."""
