import json

import pytest

from vla.errors import HoneError
from vla.files import atomic, read_yaml, to_json, write_text


def test_a_write_that_fails_leaves_the_old_file_and_no_other(tmp_path):
    def write_half():
        with atomic(file) as partial:
            partial.write_text("half")
            raise KeyboardInterrupt

    write_text(file := tmp_path / "file", "old")
    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert [f.read_text() for f in tmp_path.iterdir()] == ["old"]


def test_a_place_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(HoneError, match=r"Cannot write .*inner"):
        write_text(tmp_path / "file" / "inner", "")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_yaml_is_read_as_editors_save_it(tmp_path, encoding, newline):
    (file := tmp_path / "a.yaml").write_text("# €\na: café\nb:\n  - 1\n", encoding, newline=newline)
    assert read_yaml(file) == {"a": "café", "b": [1]}


def test_yaml_pasted_from_a_web_page_is_read(tmp_path):
    (file := tmp_path / "a.yaml").write_text("a:\n\xa0 b:\xa01\n\xa0\xa0c: x\xa0y", "utf-8")
    assert read_yaml(file) == {"a": {"b": 1, "c": "x\xa0y"}}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a: 1\nb:\n  c: 1\n  c: 2", "line 4, repeats 'c'"),
        (b"a: 1\n---\na: 2", "2 YAML documents"),
        (b"a: !!python/name:os.getcwd", "not valid YAML"),
        (b"\x81\x8d\x90\x9d", "not text"),
    ],
)
def test_ambiguous_or_broken_yaml_is_refused(tmp_path, data, message):
    (file := tmp_path / "a.yaml").write_bytes(data)
    with pytest.raises(HoneError, match=message):
        read_yaml(file)


def test_json_is_strict():
    assert json.loads(to_json({"a": [float("nan"), float("inf"), 1]})) == {"a": [None, None, 1]}
