import pytest

from pytest_evals import Dataset, DeclarationError


@pytest.fixture
def read(tmp_path):
    """Saves content under a name, unless it is there already, and reads it through a Dataset."""

    def read(name, content=None, **options):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        meta = type("Meta", (), {"source": path, **options})
        return [vars(case) for case in iter(type("Rows", (Dataset,), {"Meta": meta}).objects)]

    return read


@pytest.fixture
def refusal(read):
    """The message with which `read` refuses a file."""

    def refusal(name, content=None, **options):
        with pytest.raises(DeclarationError) as caught:
            read(name, content, **options)
        assert name in str(caught.value)
        return str(caught.value)

    return refusal
