"""From a batch to its scores and its rejected rows."""
