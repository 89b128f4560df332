# The contract of the nightly refit. The model remembers it, so daily scoring applies it too.
schema_type: dataframe
columns:
  machine:
    dtype: str
  temperature:
    dtype: float64
    in_range: {min_value: -50, max_value: 400}
  pressure:
    dtype: float64
    greater_than: 0
  vibration_.*:
    regex: true
    dtype: float64
