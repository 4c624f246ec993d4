"""Reads a YAML pipeline file, and reports all of its errors at once."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError

from layoutflow.errors import PipelineError, nearest
from layoutflow.model.base import Location, Problems
from layoutflow.model.pipeline import Compaction, InvalidPipelineError, Pipeline
from layoutflow.model.rules import graph_problems
from layoutflow.model.slices import SLICE_KINDS
from layoutflow.model.source import Source
from layoutflow.model.table import Table
from layoutflow.sizes import MIB

MAX_FILE_BYTES = 4 * MIB
MAX_VALUES = 200_000
MAX_DEPTH = 30


def load_pipeline(path: str | Path) -> Pipeline:
    """Reads a pipeline file. Raises PipelineError with the line and key of every problem."""
    path = Path(path)
    document = _Document(path)
    if "folder" in document.settings:
        document.problems.append((("folder",), "Unknown key. Relative paths start at this file."))
    settings = document.settings | {"folder": path.absolute().parent}
    try:
        pipeline = Pipeline.model_validate(settings)
        if not document.problems:
            return pipeline
    except InvalidPipelineError as error:
        document.problems += error.problems
    except ValidationError as error:
        document.problems += [*field_problems(error), *_problems_among_valid_parts(settings, error)]
    located = sorted({(document.line_of(where), ".".join(map(str, where)), what) for where, what in document.problems})
    raise PipelineError(
        "\n".join(f"{path}:{line}: {key}: {what}" for line, key, what in located), code="invalid_pipeline"
    )


class _Document:
    """The file's values, all as text: the model gives them types, so `NO`, `on` and `010` stay as written."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.problems: list[tuple[Location, str]] = []
        self._lines: dict[Location, int] = {(): 1}
        self._value_count = 0
        root = self._compose()
        if not isinstance(root, yaml.MappingNode):
            raise PipelineError(
                f"{path}: a pipeline file is a YAML mapping with name, warehouse, sources and tables.",
                code="invalid_pipeline",
            )
        self.settings: dict[str, Any] = self._value(root, ())

    def line_of(self, where: Location) -> int:
        return self._lines.get(where) or self.line_of(where[:-1])

    def _compose(self) -> yaml.Node | None:
        try:
            if self.path.stat().st_size > MAX_FILE_BYTES:
                raise PipelineError(
                    f"{self.path}: a pipeline file may be at most 4 MiB. Split it.", code="invalid_pipeline"
                )
            content = self.path.read_bytes()
            depth = 0
            # libyaml composes by recursion, and would crash on very deep nesting.
            for event in yaml.parse(content, yaml.CBaseLoader):
                depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
                self._check_limits(depth)
            root: yaml.Node | None = yaml.compose(content, yaml.CBaseLoader)
            return root
        except OSError as error:
            raise PipelineError(f"{self.path}: {error.strerror}.", code="invalid_pipeline") from None
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line if error.problem_mark else 0
            advice = _syntax_advice(b"".join(content.splitlines()[max(0, line - 1) : line + 1]))
            raise PipelineError(
                f"{self.path}:{line + 1}: not valid YAML: {error.problem}. {advice}", code="invalid_pipeline"
            ) from None
        except yaml.YAMLError as error:
            raise PipelineError(
                f"{self.path}: {str(error).splitlines()[0]}. Save the file as UTF-8.", code="invalid_pipeline"
            ) from None

    def _check_limits(self, depth: int) -> None:
        if self._value_count > MAX_VALUES or depth > MAX_DEPTH:
            raise PipelineError(
                f"{self.path}: with aliases expanded, this is over {MAX_VALUES:,} values or {MAX_DEPTH} levels. "
                "Simplify it.",
                code="invalid_pipeline",
            )

    def _value(self, node: yaml.Node, where: Location, depth: int = 0) -> Any:
        self._value_count += 1
        self._check_limits(depth)
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.value or node.style else None
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*where, index), depth + 1) for index, item in enumerate(node.value)]
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key = str(self._value(key_node, where, depth + 1))
            if key == "<<":
                parents = self._value(value_node, where, depth + 1)
                for parent in parents if isinstance(parents, list) else [parents]:
                    inherited = (parent if isinstance(parent, dict) else {key: parent}) | inherited
                continue
            if key in own:
                self.problems.append(
                    ((*where, key), f"This key is also on line {self.line_of((*where, key))}. Keep one.")
                )
            self._lines[(*where, key)] = key_node.start_mark.line + 1
            own[key] = self._value(value_node, (*where, key), depth + 1)
        return inherited | own


def _syntax_advice(lines: bytes) -> str:
    if b"\t" in lines:
        return "Indent with spaces, not tabs."
    if "\N{NO-BREAK SPACE}".encode() in lines:
        return "There is a no-break space here or on the line before. Type a plain space."
    return "Check the indentation; quote values with : { [ or *."


def field_problems(error: ValidationError) -> Problems:
    details = error.errors()
    for detail in details:
        kind, given = detail["type"], detail["input"]
        where = tuple(part for part in detail["loc"] if part not in SLICE_KINDS)
        if kind == "extra_forbidden":
            yield where, f"Unknown key. {nearest(str(where[-1]), _keys_at(where[:-1]))}"
        elif kind == "missing":
            yield where, "This key is required. Add it."
        elif kind == "literal_error":
            choices = detail["ctx"]["expected"].split("'")[1::2]
            yield where, f"{given!r} is not allowed. {nearest(str(given), choices)}"
        elif kind == "value_error":
            yield tuple(part for part in where if part != "[key]"), str(detail["ctx"]["error"])
        elif kind.startswith("date_"):
            yield where, f"{given!r:.60} is not a date. Write it like 2026-01-31."
        elif kind in ("model_type", "dict_type", "mapping_type"):
            yield where, f"Expected keys and values, found {given!r:.60}."
        elif kind != "too_short" or not any(other["loc"][:-1] == where for other in details):
            yield where, f"{detail['msg']}, found {given!r:.60}."


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _keys_at(where: Location) -> list[str]:
    model: type[BaseModel] = Pipeline
    parts = iter(part for part in where if isinstance(part, str))
    for part in parts:
        if (part in ("sources", "tables", "compact") and model is Pipeline) or part == "input":
            next(parts)
        model = next(_models_in(model.model_fields[part].annotation))
    return [key for key in model.model_fields if key != "folder"]


def _problems_among_valid_parts(settings: dict[str, Any], error: ValidationError) -> Problems:
    """Finds problems between the valid parts, since pydantic skips the check of the whole once one part fails."""
    broken_keys = {detail["loc"][0] for detail in error.errors()}
    broken_parts = {detail["loc"][:2] for detail in error.errors()}
    valid = {key: value for key, value in settings.items() if key not in broken_keys and value is not None}
    for section, model in (("sources", Source), ("tables", Table), ("compact", Compaction)):
        declared = settings.get(section)
        parts = declared.items() if isinstance(declared, dict) else ()
        valid[section] = {
            name: model.model_validate(part) for name, part in parts if (section, name) not in broken_parts
        }
    broken_names = {str(where[1]) for where in broken_parts if where[0] in ("sources", "tables") and where[1:]}
    is_timed = broken_keys.isdisjoint(("schedule", "period", "timezone"))
    period = Pipeline.model_construct(**valid).batch_period if is_timed else None
    params = None if "params" in broken_keys else valid.get("params") or {}
    yield from graph_problems(valid["sources"], valid["tables"], period, params, broken_names)
    try:
        Pipeline.model_validate({"name": "unnamed", "warehouse": "."} | valid)
    except InvalidPipelineError as whole:
        # What only follows from leaving a part out is no problem of the file.
        unsure = {"tables", *(broken_keys - {"sources", "compact"}), *(["after"] if "sources" in broken_keys else [])}
        unsure |= set() if is_timed else {"sources"}
        yield from (problem for problem in whole.problems if problem[0][0] not in unsure)
