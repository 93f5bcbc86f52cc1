"""Compiled prediction, for both devices."""
