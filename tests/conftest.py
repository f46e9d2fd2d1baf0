import os
from pathlib import Path

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("sandbox")
from sandbox import Sandbox  # noqa: E402

# Several SDKs report home unless told not to; subprocesses inherit these.
os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
    PYDANTIC_AI_NO_BANNER="1",
    ORT_DISABLE_TELEMETRY="1",
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    HF_HUB_DISABLE_TELEMETRY="1",
    AWS_EC2_METADATA_DISABLED="true",
)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference_data():
    """The folder of public datasets with known scores."""
    folder = os.environ.get("EVALS_REFERENCE_DATA")
    if not folder:
        pytest.skip("EVALS_REFERENCE_DATA is not set")
    return Path(folder)


@pytest.fixture
def sandbox(tmp_path):
    """An empty project, in which pytest runs as a process of its own."""
    with Sandbox(tmp_path / "project") as project:
        yield project


@pytest.fixture(params=[(), ("-n2",)], ids=["serial", "xdist"])
def workers(request):
    """Repeats a test with and without xdist."""
    return request.param
