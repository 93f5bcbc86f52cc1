"""Growing trees: what every engine shares, and the array engine."""
