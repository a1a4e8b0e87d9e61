"""Who pays for a rented pod."""

from typing import Annotated, Literal

from pydantic import Field, SecretStr

from prism_core.record import Record

Backend = Literal["local", "ssh", "lium", "verda"]
RENTED: tuple[Backend, ...] = ("lium", "verda")


class LiumPayer(Record):
    provider: Literal["lium"] = "lium"
    api_key: SecretStr


class VerdaPayer(Record):
    provider: Literal["verda"] = "verda"
    client_id: SecretStr
    client_secret: SecretStr
    inference_key: SecretStr


Payer = Annotated[LiumPayer | VerdaPayer, Field(discriminator="provider")]
