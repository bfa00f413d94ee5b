"""Checks request bodies against the parameter types of the vendors' SDKs.

Reads a JSON list of {"api", "beta", "body"}, and prints a list with each body's problem, or null.
The types are walked here because pydantic checks an `Iterable` only when it is consumed.
"""

import json
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from anthropic.types import message_create_params as messages
from anthropic.types.beta import message_create_params as beta_messages
from openai.types.chat import completion_create_params as chat
from openai.types.responses import response_create_params as responses
from typing_extensions import NotRequired, Required, get_type_hints, is_typeddict  # noqa: UP035


class MismatchError(Exception):
    """A value that does not fit its type."""

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(f"{path}: {problem}")
        self.depth = path.count("/")


@cache
def fields_of(typed_dict: Any) -> dict[str, Any]:
    return get_type_hints(typed_dict, include_extras=True)


def check(value: object, expected: Any, path: str) -> None:
    """Raises `MismatchError` unless `value` is of the type `expected`, with no unknown keys."""
    origin, arguments = get_origin(expected), get_args(expected)
    if origin in (Required, NotRequired, Annotated):
        check(value, arguments[0], path)
    elif origin in (Union, UnionType):
        check_union(value, arguments, path)
    elif is_typeddict(expected) and isinstance(value, dict):
        check_fields(value, fields_of(expected), path)
    elif origin in (list, Iterable, Sequence) and isinstance(value, list):
        for index, item in enumerate(value):
            check(item, arguments[0], f"{path}/{index}")
    elif origin is dict and isinstance(value, dict):
        for key, item in value.items():
            check(item, arguments[1], f"{path}/{key}")
    elif not fits_scalar(value, expected):
        raise MismatchError(path, f"{value!r:.80} is not {expected!s:.200}")


def fits_scalar(value: object, expected: Any) -> bool:
    if get_origin(expected) is Literal:
        return any(type(value) is type(it) and value == it for it in get_args(expected))
    if expected is float:
        return type(value) in (int, float)
    return expected is object or (
        expected in (str, int, bool, NoneType) and type(value) is expected
    )


def check_union(value: object, variants: tuple[Any, ...], path: str) -> None:
    mismatches = []
    for variant in variants:
        try:
            return check(value, variant, path)
        except MismatchError as mismatch:
            mismatches.append(mismatch)
    raise max(mismatches, key=lambda mismatch: mismatch.depth)


def check_fields(value: dict[str, object], fields: dict[str, Any], path: str) -> None:
    required = {key for key, field in fields.items() if get_origin(field) is Required}
    if unknown := value.keys() - fields.keys():
        raise MismatchError(path, f"unknown keys {sorted(unknown)}")
    if missing := required - value.keys():
        raise MismatchError(path, f"missing keys {sorted(missing)}")
    for key, item in value.items():
        check(item, fields[key], f"{path}/{key}")


def problem_of(case: dict[str, Any]) -> str | None:
    types = {
        "OpenAi": chat.CompletionCreateParamsStreaming,
        "Responses": responses.ResponseCreateParamsStreaming,
        "Anthropic": (
            beta_messages.MessageCreateParamsStreaming
            if case["beta"]
            else messages.MessageCreateParamsStreaming
        ),
    }
    try:
        check(case["body"], types[case["api"]], "")
    except MismatchError as mismatch:
        return str(mismatch)
    return None


if __name__ == "__main__":
    json.dump([problem_of(case) for case in json.load(sys.stdin)], sys.stdout)
