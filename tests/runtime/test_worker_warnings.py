import dask
import pytest

import pexreduce as px
from pexreduce._runtime.parts import DaskParts
from pexreduce.errors import warn


def test_a_warning_on_the_workers_is_given_once_where_the_user_is():
    def doubled(item):
        warn("Far outside.")
        return 2 * item

    with dask.config.set(scheduler="threads"), pytest.warns(px.DataWarning, match="Far outside") as caught:
        assert DaskParts([dask.delayed(1), dask.delayed(2)]).gather(doubled) == [2, 4]
    assert [each.filename for each in caught] == [__file__]
