from tests import reference


def test_the_generated_reference_is_current():
    written = {page.name: page.read_text("utf-8") for page in reference.FOLDER.iterdir()}
    pages = reference.pages()
    stale = [name for name in written | pages if written.get(name) != pages.get(name)]
    assert not stale, "Run: make reference"
