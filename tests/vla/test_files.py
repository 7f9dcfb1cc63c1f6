import errno
import json
import subprocess
import sys

import pytest

from vla.errors import HoneError
from vla.files import FileLock, atomic, read_json, read_text, read_yaml, to_json, write_text

LAUGHS = b"0: &0 x\n" + b"".join(b"%d: &%d [*%d, *%d]\n" % (n + 1, n + 1, n, n) for n in range(30))
CHAIN = b"0: &0 x\n" + b"".join(b"%d: &%d [*%d]\n" % (n + 1, n + 1, n) for n in range(99))
ECHOES = b"a: &a " + b"x" * 10_000 + b"\nb: [" + b"*a," * 300 + b"]"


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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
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
        (b"1: a\n'1': b", "line 2, repeats '1'"),
        (b"a: !!bool maybe", "not valid YAML"),
        (b"a: &a [1, *a]", r"alias \*a lies within"),
        (b"a: &a {b: {<<: *a}}", r"alias \*a lies within"),
        pytest.param(b"a: " + b"[" * 5000, "nested over 32 deep", id="deep"),
        pytest.param(b"a: " + b"x" * 2**21, "limit of 2 MB", id="huge"),
        pytest.param(LAUGHS, "50,000 keys and values", id="aliases of aliases"),
        pytest.param(CHAIN, "nested over 32 deep", id="a chain of aliases"),
        pytest.param(ECHOES, "2 MB in all", id="aliases of long text"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"\x81\x8d\x90\x9d", "not text"),
    ],
)
def test_ambiguous_or_broken_yaml_is_refused(tmp_path, data, message):
    (file := tmp_path / "a.yaml").write_bytes(data)
    with pytest.raises(HoneError, match=message):
        read_yaml(file)


@pytest.mark.parametrize("read", [read_yaml, read_json, read_text])
@pytest.mark.parametrize(
    ("words", "encoding"), [("café", "cp1252"), ("кубик", "cp1251"), ("红色方块", "gbk")]
)
def test_another_encoding_is_refused_and_not_guessed_at(tmp_path, read, words, encoding):
    (file := tmp_path / "a").write_text(f'{{"a": "{words}"}}', encoding)
    with pytest.raises(HoneError, match="Save it again as UTF-8"):
        read(file)


@pytest.mark.parametrize("read", [read_yaml, read_text])
def test_utf16_with_no_mark_is_refused(tmp_path, read):
    (file := tmp_path / "a").write_text("a: 1", "utf-16-le")
    with pytest.raises(HoneError, match="Save it again as UTF-8"):
        read(file)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_is_read_as_editors_save_it(tmp_path, encoding):
    (file := tmp_path / "a").write_text('{\n"a": "红"}', encoding, newline="\r\n")
    assert read_json(file) == {"a": "红"}


def test_plain_text_loses_its_mark_and_keeps_its_lines(tmp_path):
    (file := tmp_path / "a").write_bytes("\ufeffé\r\nb\rc".encode())
    assert read_text(file) == "é\nb\nc"


def test_yaml_has_no_octal_no_base_60_and_no_keys_that_are_truths(tmp_path):
    (file := tmp_path / "a.yaml").write_text("{a: 010, b: -0_12, c: 0x10, d: 1:30, no: 0, 07: 1}")
    assert read_yaml(file) == {"a": 10, "b": -12, "c": 16, "d": "1:30", "no": 0, "07": 1}


def test_aliases_and_merges_of_an_ordinary_size_are_read(tmp_path):
    (file := tmp_path / "a.yaml").write_text("a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}\nc: *a")
    assert read_yaml(file) == {"a": {"x": 1, "y": 2}, "b": {"x": 1, "y": 3}, "c": {"x": 1, "y": 2}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": [{"fps": 10, "fps": 30}]}', "repeats 'fps'"),
        pytest.param("[" * 200 + "]" * 200, "nested over", id="deep"),
        pytest.param("[" * 10**5, "nested over", id="deeper"),
    ],
)
def test_ambiguous_or_deep_json_is_refused(tmp_path, text, message):
    (file := tmp_path / "a.json").write_text(text)
    with pytest.raises(HoneError, match=message):
        read_json(file)


def test_json_is_strict():
    assert json.loads(to_json({"a": [float("nan"), float("inf"), 1]})) == {"a": [None, None, 1]}


@pytest.mark.parametrize("name", [".lock", "."])
def test_a_lock_excludes_a_plain_flock_until_its_holder_is_killed(tmp_path, name):
    FileLock(path := tmp_path / name).close()
    hold = "import fcntl, os, sys; fcntl.flock(os.open(sys.argv[1], 0), 2); print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", hold, path], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(BlockingIOError):
            FileLock(path, wait=False)
        holder.kill()
    with FileLock(path, wait=False) as lock:
        assert lock.held
        with pytest.raises(BlockingIOError):
            FileLock(path, wait=False)
    FileLock(path, wait=False).close()


def test_a_file_system_without_locks_is_no_error(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", unsupported)
    with FileLock(tmp_path / ".lock") as lock:
        assert not lock.held
