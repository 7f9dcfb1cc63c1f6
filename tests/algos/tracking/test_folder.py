import pytest

from algos.imitation import FitConfig
from algos.tracking.folder import RunFolder
from vla.data.dataset import MissingFramesError
from vla.errors import HoneError, UnreachableError


@pytest.mark.parametrize("kind", [HoneError, MissingFramesError, UnreachableError])
def test_bad_input_of_any_kind_leaves_nothing_to_refuse_the_mended_command(tmp_path, kind):
    with pytest.raises(kind), RunFolder(str(tmp_path / "run"), "fit", FitConfig()):
        raise kind("Mend it.")
    assert not list(tmp_path.iterdir())
