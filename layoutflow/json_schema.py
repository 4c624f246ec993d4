"""The JSON Schema of pipeline files, for editors. `python -m layoutflow.json_schema` writes it anew."""

import json
from pathlib import Path

from layoutflow.model.pipeline import Pipeline

SCHEMA_FILE = Path(__file__).with_name("pipeline.schema.json")


def schema_text() -> str:
    schema = Pipeline.model_json_schema()
    del schema["properties"]["folder"]  # A file's own folder.
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}, indent=1) + "\n"


if __name__ == "__main__":
    SCHEMA_FILE.write_text(schema_text(), encoding="utf-8")
