import pytest

import nestwise as nw


@pytest.fixture
def read(tmp_path):
    def read(content, name="pupils.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return nw.read_table(tmp_path / name, **options)

    return read
