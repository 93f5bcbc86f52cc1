"""Sending rows down fitted trees."""
