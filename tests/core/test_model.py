import io
import json
import pickle
import zipfile

import numpy as np
import pytest
from scenes import CENTRES, scene

import nucseg
from nucseg import NucsegError
from nucseg.core import model_file as storage


@pytest.fixture(scope="module")
def model():
    return nucseg.train(scene(), [[x - 10, y - 10, 21, 21] for y, x in CENTRES[:3]], pixel_size=0.5)


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "µ model")
    return tmp_path / "µ model"


def rewrite_archive(path, header=None, **members):
    with zipfile.ZipFile(path) as archive:
        content = {name: archive.read(name) for name in archive.namelist()}
    content["model.json"] = json.dumps(json.loads(content["model.json"]) | (header or {}))
    content |= {f"{name}.npy": value for name, value in members.items()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, value in content.items():
            if value is not None:
                archive.writestr(name, value)


def encode_npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def test_round_trip(model, path):
    loaded = nucseg.Model.load(path)
    assert loaded == model == pickle.loads(pickle.dumps(model)) != model.with_threshold(0.99)
    assert loaded.pixel_size == 0.5
    np.testing.assert_array_equal(nucseg.segment(scene(1), model=loaded), nucseg.segment(scene(1), model=model))
    np.testing.assert_array_equal(np.load(path)["template"], model.template)
    loaded.save(path.with_name("again"))
    assert path.with_name("again").read_bytes() == path.read_bytes()
    assert len(list(path.parent.iterdir())) == 2


def test_a_failed_save_keeps_the_old_file(model, path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(zipfile.ZipFile, "writestr", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        model.with_threshold(0.9).save(path)
    assert list(path.parent.iterdir()) == [path]
    assert nucseg.Model.load(path) == model


def test_foreign_and_missing_files(tmp_path):
    np.savez(tmp_path / "arrays.npz", template=np.ones(3))
    (tmp_path / "table.csv").write_text("x,y\n")
    (tmp_path / "empty").touch()
    for name in ("arrays.npz", "table.csv", "empty"):
        with pytest.raises(NucsegError, match=f"{name} is not a nucseg model"):
            nucseg.Model.load(tmp_path / name)
    with pytest.raises(NucsegError, match="cannot open the model"):
        nucseg.Model.load(tmp_path / "absent.npz")


def test_newer_file(path):
    rewrite_archive(path, {"version": storage.VERSION + 1})
    with pytest.raises(NucsegError, match="upgrade nucseg"):
        nucseg.Model.load(path)


@pytest.mark.parametrize(
    "change",
    [
        {"depth": None},
        {"depth": encode_npy(np.ones((3, 3), "f4"))},
        {"depth": encode_npy(np.array([{}]))},
        {"zooms": encode_npy(np.full(3, np.nan, "f4"))},
        {"zooms": encode_npy(np.ones(3, "f4")).replace(b"(3,), }" + b" " * 11, b"(300000000000,), }")},
        {"networks/proposal_weights_3": encode_npy(np.ones((3, 3, 8, 32), "f4"))},
        {"networks/proposal_layers": encode_npy(np.full((3, 2), 9, "i4"))},
        {"networks/score_biases_0": None},
        {"examples/ring_lengths": encode_npy(np.ones(2, "i4"))},
        {"examples/image_0": encode_npy(np.ones((4, 4, 2), "f4"))},
        {"classifier": encode_npy(np.ones((2, 2)))},
        {"header": {"adaptation": {}}},
        {"header": {"threshold": "high"}},
        {"header": {"preset": "best"}},
        {"header": {"appearance": {}}},
        {"header": {"version": None}},
    ],
)
def test_damaged_content(path, change):
    rewrite_archive(path, **change)
    with pytest.raises(NucsegError, match="is damaged"):
        nucseg.Model.load(path)


def test_truncated_or_corrupted_bytes_never_give_another_model(model, path):
    content, rng = path.read_bytes(), np.random.default_rng(0)
    for offset in [*rng.integers(0, len(content), 20), *range(len(content) - 420, len(content), 7)]:
        for corrupted in (content[:offset], content[:offset] + bytes([content[offset] ^ 0x55]) + content[offset + 1 :]):
            path.write_bytes(corrupted)
            try:
                assert nucseg.Model.load(path) == model
            except NucsegError as error:
                assert "\n" not in str(error)


def test_oversized_file_is_refused_before_it_is_expanded(path, monkeypatch):
    rewrite_archive(path, crops=bytes(4 << 20))
    monkeypatch.setattr(storage, "MAX_BYTES", 2 << 20)
    monkeypatch.setattr(zipfile.ZipFile, "open", None)
    with pytest.raises(NucsegError, match=r"would expand to \d MB"):
        nucseg.Model.load(path)
