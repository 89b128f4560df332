"""The contract of the ETL example, with a check across columns."""

import pandas as pd
import pandera.pandas as pa


class Customers(pa.DataFrameModel):
    customer_id: int = pa.Field(unique=True)
    orders: int = pa.Field(gt=0)
    spent: float = pa.Field(ge=0)
    largest_order: float = pa.Field(ge=0)

    @pa.dataframe_check
    def no_order_exceeds_the_total(cls, customers: pd.DataFrame) -> pd.Series:
        return customers.largest_order <= customers.spent
