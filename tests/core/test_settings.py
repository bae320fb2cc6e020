import pytest

import nucseg


@pytest.mark.parametrize(
    "invalid", [{"method": "magic"}, {"diameter": 1}, {"diameter": float("nan")}, {"threshold": 2}, {"polarity": "up"}]
)
def test_bad_setting_is_named(invalid):
    with pytest.raises(nucseg.NucsegError, match=next(iter(invalid))):
        nucseg.Settings(**invalid)


@pytest.mark.parametrize("unused", [{"preset": "published"}, {"steps": 1}])
def test_a_setting_that_the_default_method_would_ignore_is_refused(unused):
    with pytest.raises(nucseg.NucsegError, match="convex"):
        nucseg.segment([[0, 1], [1, 0]], **unused)
