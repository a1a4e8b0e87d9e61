"""A round: some epochs that share one secret seed."""

import hashlib
import hmac
import secrets
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Round:
    number: int
    first_epoch: int
    last_epoch: int
    seed: bytes = field(repr=False)
    revealed_at_ms: int | None = None

    @property
    def commitment(self) -> str:
        """The seed's hash, published at the start so that no seed is chosen to suit a miner."""
        return hashlib.sha256(self.seed).hexdigest()

    @property
    def is_revealed(self) -> bool:
        return self.revealed_at_ms is not None

    def public_fields(self) -> dict[str, int | str | None]:
        """Returns the public fields. The seed is None until it is revealed."""
        return {
            "number": self.number,
            "first_epoch": self.first_epoch,
            "last_epoch": self.last_epoch,
            "commitment": self.commitment,
            "seed": self.seed.hex() if self.is_revealed else None,
        }

    def derive(self, *purpose: str) -> bytes:
        """Derives a secret for one purpose. It reveals neither the seed nor any other secret."""
        return hmac.digest(self.seed, "\0".join(purpose).encode(), "sha256")


def throwaway_round() -> Round:
    """Returns a random round for work outside the competition, such as examining a model."""
    return Round(number=0, first_epoch=0, last_epoch=0, seed=secrets.token_bytes(32))
