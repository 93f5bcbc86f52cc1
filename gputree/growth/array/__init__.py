"""The array engine, which defines the right tree. Start at ``thresholds.py``, then ``grower.py``."""
