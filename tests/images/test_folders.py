from pathlib import Path

from PIL import Image

from sics.images.folders import SUFFIXES, walk_images
from sics.images.loading import FORMATS
from tests.helpers import picture, read_lines, sics


def test_every_extension_of_a_readable_format_is_taken():
    assert {s for s, kind in Image.registered_extensions().items() if kind in FORMATS} <= SUFFIXES


def test_one_warning_counts_what_is_left_out(tmp_path, caplog, monkeypatch):
    names = "a.JFIF a.txt b/c.HEIC b/c.txt b/d.CR2 .e.png ._a.JFIF .DS_Store .git/f.png shut/g.png"
    for path in map(tmp_path.joinpath, names.split()):
        path.parent.mkdir(exist_ok=True)
        path.touch()

    def iterdir(folder, original=Path.iterdir):
        if folder.name == "shut":
            raise PermissionError
        return original(folder)

    monkeypatch.setattr(Path, "iterdir", iterdir)
    assert [path.name for path in walk_images(tmp_path)] == ["a.JFIF", "c.HEIC"]
    (message,) = caplog.messages
    assert "5 files" in message and "(2 .txt, 1 hidden, 1 .cr2, 1 unreadable folder)" in message


def test_import_takes_a_heic_reference_and_counts_a_raw_file(tmp_path):
    for name in ("refs/dog/1.HEIC", "refs/dog/2.jpg", "out/dog_00001_.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        picture(1).save(tmp_path / name)
    (tmp_path / "refs/dog/0.dng").touch()
    result = sics("data", "import", "out", "--references=refs", "--out=p.jsonl", cwd=tmp_path)
    assert [row["reference"] for row in read_lines(tmp_path / "p.jsonl")] == ["refs/dog/1.HEIC"]
    assert result.stderr.count("left out 1 file") == 1 and "dog/0.dng" in result.stderr
