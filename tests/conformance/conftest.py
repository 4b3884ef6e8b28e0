import pytest


@pytest.fixture(scope="module", autouse=True)
def private_folders(tmp_path_factory):
    """Nothing here writes a file, so thousands of tests need no folder each."""
    folder = tmp_path_factory.mktemp("conformance")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NESTWISE_STORE", str(folder / "store"))
        patch.setenv("NESTWISE_RESULTS", str(folder / "results"))
        yield
