"""Checking a document against a model, with errors that name the file, line and key."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from opsgate.config.yamlfile import Document, Location
from opsgate.model.errors import ConfigError, suggest

Model = TypeVar("Model", bound=BaseModel)


def validate(model: type[Model], data: Any, document: Document, at: Location, more_keys: Iterable[str] = ()) -> Model:
    """`more_keys` are valid in the same place, but belong to other models."""
    try:
        return model.model_validate(data, context={"folder": Path(document.source).absolute().parent})
    except ValidationError as error:
        # A misspelt key also shows as a missing one, and is the better clue.
        issues = sorted(error.errors(include_input=False), key=lambda issue: issue["type"] != "extra_forbidden")
    lines = []
    for issue in issues[:10]:
        location, said = issue["loc"], issue["msg"].removeprefix("Value error, ")
        if issue["type"] == "extra_forbidden":
            keys = [*_model_at(model, location[:-1]).model_fields, *(more_keys if len(location) == 1 else ())]
            said = f"unknown key. {suggest(str(location[-1]), keys)}"
        elif issue["type"] in ("model_type", "dict_type"):
            said = "should be a mapping of `key: value` lines"
        elif issue["type"] == "list_type":
            said = "should be a list, with `- ` before each item"
        lines.append(f"{document.where((*at, *location))}: {said}")
    raise ConfigError("\n".join(lines), "docs/configuration.md lists every key.")


def _model_at(model: type[BaseModel], location: Location) -> type[BaseModel]:
    for part in location:
        if isinstance(part, str) and part in model.model_fields:
            model = next(models_in(model.model_fields[part].annotation), model)
    return model


def models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in get_args(annotation):
        yield from models_in(inner)
