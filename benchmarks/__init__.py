"""Times prefect-pca beside its peers. Run `uv run --group bench python -m benchmarks --help`."""
