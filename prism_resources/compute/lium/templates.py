"""The template that a pod starts from. The payer names their templates, so no name is believed."""

from dataclasses import dataclass

from pydantic import JsonValue

from prism_resources.compute.lium.client import Client, LiumError
from prism_resources.compute.lium.ledger import Ledger
from prism_resources.settings import Settings

STARTUP = "/usr/local/bin/prism-pod-entrypoint USER_PUBLIC_KEY"
PRIVATE_REGISTRY = "registry.digitalocean.com/"


@dataclass(frozen=True)
class Choice:
    template_id: str
    image: str
    """What the rental records."""


def public_template(settings: Settings) -> Choice:
    return Choice(settings.pod_template_id, f"lium-template:{settings.pod_template_id}")


def choose_template(settings: Settings, client: Client, ledger: Ledger) -> Choice:
    """A template of the pinned image, found or made. Failing that, the public one."""
    if (image := settings.pod_image_ref) is None:
        return public_template(settings)
    repository, digest = image.split("@")
    credential = settings.pod_docker_credential_id
    name = f"prism-recipe-v10-digest-{digest.removeprefix('sha256:')[:12]}-tagged"
    name += f"-cred-{credential[:8]}" if credential else ""
    for template in client.templates():
        is_ours = ledger.template_note(template.id, name).exists()  # a listing may lack digests
        listed = template.docker_image_digest
        if (
            template.docker_image == repository
            and (listed == digest if listed else is_ours)
            and template.docker_credential_id in (None, credential)
        ):
            return Choice(template.id, image)
    if credential is None and repository.startswith(PRIVATE_REGISTRY):
        return public_template(settings)  # the pod would bill, and fail to pull
    body: dict[str, JsonValue] = {
        "name": name,
        "docker_image": repository,
        "docker_image_digest": digest,
        "docker_image_tag": settings.pod_image_tag,
        "internal_ports": [22],
        "is_private": True,
        "container_start_immediately": True,
        "startup_commands": STARTUP,
    }
    if credential:
        body["docker_credential_id"] = credential
    try:
        template_id = client.create_template(body)
    except LiumError as error:
        if not error.is_refusal:
            raise
        return public_template(settings)
    ledger.template_note(template_id, name).touch()
    return Choice(template_id, image)
