"""JSON that a route reads by hand, as it must know who calls before it looks at a body."""

import codecs
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from prism_core.errors import Refusal

Model = TypeVar("Model", bound=BaseModel)


def read_model(kind: type[Model], body: bytes, *, code: str, if_blank: bytes = b"") -> Model:
    """Raises a Refusal with `code` that names each field at fault."""
    text = body.removeprefix(codecs.BOM_UTF8)
    try:
        return kind.model_validate_json(text if text.strip() else if_blank)
    except ValidationError as error:
        problems = (f"{(each['loc'] or ['body'])[-1]}: {each['msg']}" for each in error.errors())
        raise Refusal(code, "; ".join(problems)) from None
