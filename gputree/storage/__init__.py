"""Fitted models as versioned records, for files and pickles. docs/model-format.md defines them."""
