"""A contract as a class. It has a file of its own, since `support` must not import pandera."""

import pandera.pandas as pa


class Positive(pa.DataFrameModel):
    x0: float = pa.Field(gt=-3)
