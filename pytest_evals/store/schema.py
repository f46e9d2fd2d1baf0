"""The JSON Schema of the artifact. Running this module rewrites the published copy."""

from pathlib import Path

import msgspec

from pytest_evals.store.records import FORMAT, Run

PUBLISHED = Path(__file__).parent.parent / "run.schema.json"


def artifact_schema() -> dict[str, object]:
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"pytest-evals run, format {FORMAT}",
        **msgspec.json.schema(Run),
    }


if __name__ == "__main__":
    PUBLISHED.write_bytes(msgspec.json.format(msgspec.json.encode(artifact_schema())) + b"\n")
