import pickle

from nucseg import NucsegError
from nucseg.core.errors import Parameter


def format_option(parameter):
    return f"--{parameter.name.replace('_', '-')} {parameter.value or ''}".strip()


def test_front_ends_format_parameters_and_no_other_text():
    path = "pixel_size {z}.tif"
    cause = NucsegError(t"set {Parameter('pixel_size')} above {0.25:.1f}, or {Parameter('z', 'max')}")
    error = pickle.loads(pickle.dumps(NucsegError(t"{path!r}: {cause}")))  # as between worker processes
    assert str(error) == "'pixel_size {z}.tif': set pixel_size above 0.2, or z='max'"
    assert error.format_message(format_option) == "'pixel_size {z}.tif': set --pixel-size above 0.2, or --z max"
    assert [parameter.name for parameter in error.parameters] == ["pixel_size", "z"]
    assert isinstance(error, ValueError)
