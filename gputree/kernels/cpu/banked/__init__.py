"""A round of boosting on the CPU: the same steps for each node, but from histograms that it inherits."""
