"""Checking the `writes=` that users commit with an event."""

from __future__ import annotations

from collections.abc import Mapping

from botocore.exceptions import ParamValidationError
from botocore.validate import validate_parameters

from crux_cloud._errors import WriteError
from crux_cloud._services import aws_client

from .writes import Write


def check_user_writes(entries: object) -> list[Write]:
    if not isinstance(entries, list | tuple):
        raise WriteError("writes must be a list of TransactWriteItems entries.", code="invalid_write")
    return [_checked(index, entry) for index, entry in enumerate(entries)]


def _checked(index: int, entry: object) -> Write:
    remedy = "Give it as boto3's client takes an entry of TransactItems, with typed values such as {'S': 'text'}."
    if not isinstance(entry, Mapping) or len(entry) != 1:
        message = f"writes[{index}] must have one of Put, Update, Delete and ConditionCheck. {remedy}"
        raise WriteError(message, index=index, code="invalid_write")
    try:
        validate_parameters(dict(entry), aws_client("dynamodb").meta.service_model.shape_for("TransactWriteItem"))
    except ParamValidationError as error:
        # botocore goes on to quote the value, which may be private.
        cause = str(error).splitlines()[1].partition(", value:")[0]
        raise WriteError(f"writes[{index}] is refused: {cause}. {remedy}", index=index, code="invalid_write") from None
    ((action, request),) = entry.items()
    return Write(action, request, index=index)
