"""The families' own tests check what is exported. These are the command's refusals."""

from pathlib import Path

import pytest

from tests.commands import ROOT
from vla.errors import HoneError
from vla.files import atomic_folder


def test_a_policy_of_our_own_has_no_other_layout(call, tiny_run):
    assert "hone serve" in call("export-policy", f"checkpoint={tiny_run}", "out=model").refusal
    assert not list(Path().iterdir())


def test_a_folder_with_files_is_never_written_into(call):
    assert "not an empty folder" in call("export-policy", "checkpoint=x", f"out={ROOT}").refusal


def test_an_export_that_fails_leaves_nothing(tmp_path):
    def export():
        with atomic_folder(tmp_path / "model") as folder:
            (folder / "config.json").write_text("{}")
            raise OSError(28, "No space left on device")

    with pytest.raises(HoneError, match="No space left"):
        export()
    assert not list(tmp_path.iterdir())
