"""Exact CART decision trees and forests, the same on CPU and GPU."""
