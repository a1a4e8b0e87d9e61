"""What Verda is asked to run, and on which GPU."""

import re
import zlib
from collections.abc import Sequence
from importlib.resources import files

from prism_resources.compute.verda.api import Offer
from prism_resources.settings import Settings

PORT = 8000
QUEUE_TTL_S = 86_400
CHUNK_CHARS = 200
LOADER = (
    "import os,zlib;e=os.environ;"
    "exec(zlib.decompress(bytes.fromhex(''.join(e[k] for k in sorted(e) if k[:9]=='JOB_CODE_'))))"
)
"""An argument may have only 253 characters, so the job server lies in the environment."""


def deadline_s(settings: Settings) -> int:
    return settings.recipe.pod_lifetime_hours_cap * 3600


def pinned_gpus(settings: Settings, offers: Sequence[Offer]) -> list[str]:
    """In the order to try them. One listed as taken is tried too: that flag can be wrong."""
    names = [
        offer.name
        for pin in filter(None, map(str.strip, settings.pod_gpu_name.split(",")))
        for offer in sorted(offers, key=lambda offer: not offer.is_available)
        if offer.size == 1
        and re.search(rf"(?i)(?<![a-z\d]){re.escape(pin)}(?![a-z\d])", offer.name)
    ]
    return list(dict.fromkeys(names))


def job_deployment(settings: Settings, name: str, gpu: str) -> dict[str, object]:
    code = zlib.compress(files(__package__).joinpath("job_server.py").read_bytes(), 9).hex()
    environment = {"JOB_HOST": "0.0.0.0", "JOB_PORT": str(PORT), "JOB_ROOT": settings.pod_root}
    for number, start in enumerate(range(0, len(code), CHUNK_CHARS)):
        environment[f"JOB_CODE_{number:03}"] = code[start : start + CHUNK_CHARS]
    container = {
        "image": settings.pod_image_ref,
        "exposed_port": PORT,
        "healthcheck": {"enabled": True, "port": PORT, "path": "/health"},
        "entrypoint_overrides": {"enabled": True, "cmd": [settings.pod_python, "-c", LOADER]},
        "env": [
            {"name": variable, "value_or_reference_to_secret": text, "type": "plain"}
            for variable, text in environment.items()
        ],
    }
    return {
        "name": name,
        "containers": [container],
        "compute": {"name": gpu, "size": 1},
        "scaling": {
            "max_replica_count": 1,
            "queue_message_ttl_seconds": QUEUE_TTL_S,
            "deadline_seconds": deadline_s(settings),
        },
        "container_registry_settings": {"is_private": False},
    }
