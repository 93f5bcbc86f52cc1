"""Exact search without sorting: histograms, bounds on their bins, and refinement of the open ones."""
