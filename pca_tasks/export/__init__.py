"""A model in forms that run without this package's pipeline: SQL, ONNX and scikit-learn."""
