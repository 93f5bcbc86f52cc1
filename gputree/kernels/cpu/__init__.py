"""The fused engine on CPU threads. Start at ``step.py``, then ``search.py``."""
