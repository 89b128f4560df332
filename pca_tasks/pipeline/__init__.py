"""The five steps and their order, written once for the flows and for the plain functions."""
