"""Options, their command line and their settings file."""

import json
import shlex
from dataclasses import fields

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nucseg import NucsegError, Settings
from nucseg.batch import Options, SavedRun, command_line
from nucseg.batch.options import _quote_for_powershell


def test_every_setting_is_an_option_with_the_same_default():
    defaults = {field.name: field.default for field in fields(Options)}
    assert all(defaults[field.name] == field.default for field in fields(Settings))


def test_equivalent_option_values_compare_equal():
    assert Options(
        method="Auto ", diameter="12 µm", min_area="30", channel=2, axes="zyx", pixel_size="500nm"
    ) == Options(diameter="12um", min_area=30, channel="2", axes="ZYX", pixel_size=0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"diameter": "wide"}, "diameter"),
        ({"diameter": 1}, "diameter"),
        ({"min_area": 9, "max_area": 5}, "larger"),
        ({"method": "template"}, "needs model"),
        ({"method": "convex", "model": "m.npz"}, "no model"),
        ({"ring": 0.2}, "ring"),
        ({"positive": "dab:0.5,0.1,0.2"}, "positive"),
        ({"pattern": "{wel}"}, "{well}"),
        ({"pattern": "{well"}, "pattern"),
        ({"ctc": True}, "track"),
        ({"track": True, "z": "planes"}, "cannot be combined"),
        ({"tile": 3}, "tile"),
        ({"estimate": "well"}, "image, plate"),
        ({"overlay": "no"}, "true or false"),
    ],
)
def test_invalid_options_raise_errors(options, message):
    with pytest.raises(NucsegError, match=message):
        Options(**options)


@given(st.text())
def test_option_value_stays_one_shell_argument(text):
    arguments = shlex.split(command_line(["/in"], "/out", Options(channel=text), recursive=True))
    assert arguments == ["nucseg", "segment", "/in", "--out", "/out", "--channel", text, "--recursive"]


def test_quoting_for_powershell():
    assert _quote_for_powershell(r"C:\plate\a.tif") == r"C:\plate\a.tif"
    assert _quote_for_powershell("$a's; b") == "'$a''s; b'"


def test_settings_of_format_version_1_open(tmp_path):
    stored = {"format": "nucseg settings", "version": 1, "options": {"diameter": "9um", "mask": "m.roi"}}
    (tmp_path / "settings.json").write_bytes(json.dumps(stored).encode("utf-16"))
    saved = SavedRun.load(tmp_path)
    assert saved.options == Options(diameter="9um", mask=tmp_path / "m.roi")
    saved.save(tmp_path / "again.json")
    assert SavedRun.load(tmp_path / "again.json") == saved


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not a valid settings file"),
        ("[]", "not a settings file"),
        ('{"format": "nucseg settings", "version": 2}', "version 2"),
        ('{"format": "nucseg settings", "version": 1, "options": {"diametre": 9}}', "did you mean 'diameter'"),
        ('{"format": "nucseg settings", "version": 1, "options": {"steps": 1, "steps": 3}}', "twice"),
        ('{"format": "nucseg settings", "version": 1, "plate": {}}', "not a valid settings file"),
    ],
)
def test_invalid_settings_files_raise_errors(tmp_path, text, message):
    (tmp_path / "s.json").write_text(text)
    with pytest.raises(NucsegError, match=f"s.json: .*{message}"):
        SavedRun.load(tmp_path / "s.json")
