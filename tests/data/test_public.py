import hashlib
import os
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from types import SimpleNamespace

import pandas as pd
import pooch
import pytest

from connfit import InputError, load_chae2019, load_pashkovski2020
from connfit.data import public


@pytest.fixture
def archive(tmp_path, monkeypatch):
    """A stand-in for the archive on loopback, and an empty folder to download into."""
    served = tmp_path / "served"
    (served / "set").mkdir(parents=True)
    (served / "set" / "a.csv").write_bytes(b"1,2\n")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setattr(public, "ARCHIVE", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setitem(public.SHA256, "set/a.csv", hashlib.sha256(b"1,2\n").hexdigest())
    monkeypatch.setenv("CONNFIT_DATA", str(tmp_path / "data"))
    monkeypatch.setattr(pooch.core, "time", SimpleNamespace(sleep=lambda seconds: None))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield served / "set" / "a.csv"
    server.shutdown()
    server.server_close()


def test_a_file_is_downloaded_once(archive):
    assert public.fetch("set/a.csv").read_bytes() == b"1,2\n"
    archive.unlink()
    assert public.fetch("set/a.csv").read_bytes() == b"1,2\n"


def test_a_failed_download_is_tried_again(archive, monkeypatch):
    hidden = archive.rename(archive.with_name("hidden"))
    monkeypatch.setattr(pooch.core.time, "sleep", lambda seconds: hidden.rename(archive))
    assert public.fetch("set/a.csv").read_bytes() == b"1,2\n"


@pytest.mark.skipif(os.name != "posix", reason="there is no umask")
@pytest.mark.parametrize(("umask", "mode"), [(0o002, 0o664), (0o027, 0o640)])
def test_a_download_respects_the_umask(archive, umask, mode):
    before = os.umask(umask)
    try:
        path = public.fetch("set/a.csv")
    finally:
        os.umask(before)
    assert path.stat().st_mode & 0o777 == mode
    assert list(path.parent.iterdir()) == [path]


def test_chae_loads_with_or_without_the_names_of_its_odours(archive, public_data, tmp_path):
    (folder := tmp_path / "data" / "chae_2019").mkdir(parents=True)
    for name in ("behavior_1.csv", "behavior_3.csv"):
        shutil.copyfile(public_data / "chae_2019" / name, folder / name)
    bare = load_chae2019()
    assert (bare.stimulus_labels, "PubChem ids" in bare.notes[0]) == (None, True)
    shutil.copyfile(public_data / "chae_2019" / "molecules.csv", folder / "molecules.csv")
    named = load_chae2019()
    assert named.stimulus_labels[named.stimuli.index("CID 6184")] == "hexanal"
    assert named.digest() == bare.digest()


def test_a_wrong_download_is_not_kept_and_a_changed_file_is_not_overwritten(archive, tmp_path):
    archive.write_bytes(b"other")
    with pytest.raises(InputError, match="download failed"):
        public.fetch("set/a.csv")
    own = tmp_path / "data" / "set" / "a.csv"
    assert not own.exists()
    own.write_bytes(b"mine")
    with pytest.raises(InputError, match="SHA-256 differs"):
        public.fetch("set/a.csv")
    assert own.read_bytes() == b"mine"


def test_without_the_file_the_message_says_what_to_put_where(archive, tmp_path):
    with pytest.raises(InputError, match="CONNFIT_DATA") as error:
        load_chae2019()
    assert str(tmp_path / "data" / "chae_2019" / "behavior_1.csv") in str(error.value)
    assert public.ARCHIVE + "chae_2019/behavior_1.csv" in str(error.value)


@pytest.mark.parametrize(
    ("variant", "cells"),
    [
        (("mitral", "high"), 642),
        (("mitral", "low"), 566),
        (("tufted", "high"), 247),
        (("tufted", "low"), 259),
    ],
)
def test_chae_variants(recordings, variant, cells):
    data = load_chae2019(*variant)
    assert (data.X.shape, data.y.shape) == ((49, 871), (49, cells))
    assert data.X.mean() > 0


def test_an_odour_with_two_cids_is_joined(recordings, public_data):
    data, raw = (
        load_chae2019(),
        pd.read_csv(public_data / "chae_2019" / "behavior_3.csv", index_col=[0, 1]),
    )
    found = data.y[data.stimuli.index("CID 735"), 5]
    assert found == raw.loc[("M55_11964245_h", data.output.channels[5]), "DeltaF/F"]


def test_pashkovski_layers(recordings):
    assert [load_pashkovski2020(layer).y.shape for layer in (2, 3)] == [(22, 427), (22, 334)]


def test_chae_gives_the_mouse_of_each_glomerulus_and_corrects_two_names(recordings):
    data = load_chae2019()
    assert sorted(set(data.input.groups)) == [f"mouse {i}" for i in range(1, 6)]
    assert data.input.groups[data.input.channels.index("G_3_left_11")] == "mouse 3"
    labels = dict(zip(data.stimuli, data.stimulus_labels, strict=True))
    assert (labels["CID 82229"], labels["CID 735"]) == ("(-)-fenchone", "(-)-carvyl acetate")


def test_pashkovski_names_agree_with_the_chemistry(recordings):
    data = load_pashkovski2020()
    stems = {"acetone": 3, "eth": 2, "prop": 3, "but": 4, "pent": 5, "hex": 6, "hept": 7, "oct": 8}
    endings = {"al": "C=O", "one": "C(=O)C", "acetate": "COC(=O)C", "acid": "C(=O)O"}
    for smiles, name in zip(data.stimuli, data.stimulus_labels, strict=True):
        carbons = next(n for stem, n in stems.items() if name.removeprefix("2-").startswith(stem))
        assert smiles.count("C") == carbons + 2 * name.endswith("acetate")
        assert smiles.endswith(next(x for ending, x in endings.items() if name.endswith(ending)))
