"""Columns that hold a vector in each cell."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.feather
import pytest
from support import close, matrix, svd_pca, vectors

from pca_tasks import PCAError, fit, run


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float32()), pa.large_list(pa.float64()), pa.list_(pa.float32(), 4), "pandas"]
)
def test_vector_columns(kind):
    x = matrix(300, 4).astype(np.float32)
    rows = [None, *x, x[0] * np.nan] + ([] if kind == pa.list_(pa.float32(), 4) else [x[0][:3]])
    source = pd.DataFrame({"emb": rows}) if kind == "pandas" else pa.table({"emb": pa.array(rows, kind)})
    done = run(source, "out", n_components=2)
    assert done.rejected().pca_reason.tolist() == ["'emb' is missing"] * 2 + ["'emb' does not have 4 values"] * (
        len(rows) - 302
    )
    close(done.model.explained_variance, svd_pca(x, "center")[0][:2], 1e-5)
    float_type = pa.float64() if kind == pa.large_list(pa.float64()) else pa.float32()
    written = pa.dataset.dataset(done.path / "scores").to_table()
    assert written.schema.field("pc").type == pa.list_(float_type, 2)
    close(np.stack(done.scores().pc), done.model.transform(x), 1e-5)
    assert done.model.inverse_transform(done.scores()).shape == (300, 4)


def test_a_vector_beside_numbers():
    x = matrix(d=4)
    model = fit(vectors(x[:, :3].copy()).append_column("y", [x[:, 3]]))
    assert model.features == ["emb[0]", "emb[1]", "emb[2]", "y"]
    close(model.explained_variance, fit(x).explained_variance)


@pytest.mark.parametrize("scale", ["auto", "zscore"])
@pytest.mark.parametrize("seed", range(3))
def test_a_dead_dimension_of_an_embedding_is_constant(scale, seed):
    x = (matrix(500, 8) / 20).astype(np.float32)
    x[:, 3] *= np.float32(1e-32)
    x = np.random.default_rng(seed).permutation(x)
    done = run(vectors(x), "out", scale=scale, n_components=3)
    assert done.record.columns.constant == ["emb[3]"]
    expected = svd_pca(np.delete(x, 3, axis=1), scale.replace("auto", "center"))[0]
    close(done.model.explained_variance, expected[:3], 1e-5)
    assert done.rows_flagged < 25
    with pytest.raises(PCAError, match="too small to square"):
        fit(vectors(x * np.float32(1e-24)))
