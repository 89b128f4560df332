"""From rows to a summary, and from a summary to a model."""
