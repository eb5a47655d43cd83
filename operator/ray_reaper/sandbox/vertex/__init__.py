"""What VERTEX_EMULATOR_HOST points at: Vertex AI and Resource Manager, on one port."""

from ray_reaper.sandbox.vertex.creation import Provisions
from ray_reaper.sandbox.vertex.faults import Call
from ray_reaper.sandbox.vertex.fleet import (
    Goes,
    Lingers,
    OnDelete,
    Refuses,
    ResourcePool,
    Sticks,
    Vanishes,
    project_number,
)
from ray_reaper.sandbox.vertex.server import VertexServer

Pool = ResourcePool

__all__ = [
    "Call",
    "Goes",
    "Lingers",
    "OnDelete",
    "Pool",
    "Provisions",
    "Refuses",
    "Sticks",
    "Vanishes",
    "VertexServer",
    "project_number",
]
