"""How long ago the Lease, or a policy's lock, was last renewed."""

import asyncio
from datetime import datetime
from typing import NamedTuple


class Renewal(NamedTuple):
    """When the write was sent, by two clocks.

    The loop's stands still while a machine is suspended, and the wall's can be set back.
    """

    on_loop: float
    on_wall: datetime

    @classmethod
    def sent(cls, now: datetime) -> "Renewal":
        return cls(asyncio.get_running_loop().time(), now)

    def age(self, now: datetime) -> float:
        """Return seconds, by whichever clock counts more."""
        return max(asyncio.get_running_loop().time() - self.on_loop, (now - self.on_wall).total_seconds())
