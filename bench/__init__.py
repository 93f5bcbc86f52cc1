"""Times gputree beside its peers and checks its speed and memory targets. Run ``python -m bench``."""
