"""Options that make no sense are refused."""

import pytest
from support import (
    frame,
)

from pca_tasks import PCAError, Settings, fit, score


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": "mle"}, 'select="mle"'),
        ({"n_components": 0.9}, "variance=0.9"),
        ({"n_components": 2, "variance": 0.9}, "only one"),
        ({"n_component": 2}, "Did you mean 'n_components'"),
        ({"scale": "standard"}, "scale is not valid: it should be 'auto'"),
        ({"rotation": "varimax", "align": "procrustes"}, "undo"),
        ({"normalize": True, "missing": "mean"}, "whole rows"),
        ({"categorical": "a", "scale": "minmax"}, "z-scores"),
        ({"timezone": "Mars/Olympus"}, "timezone is not valid"),
    ],
)
def test_settings_that_make_no_sense(options, message):
    with pytest.raises(PCAError, match=message):
        Settings(**options)


def test_scoring_refuses_the_options_of_a_fit():
    with pytest.raises(PCAError, match="n_components is an option of a fit"):
        score(frame(), fit(frame()), "out", n_components=2)
