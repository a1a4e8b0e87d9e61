"""The `verda` backend."""

from prism_resources.settings import Settings


def unsupported(settings: Settings) -> str | None:
    """Why a run under these settings is known not to work on Verda, if it is."""
    if settings.pod_gpu_count > 1:
        return f"a Verda job has one GPU, and runs here take {settings.pod_gpu_count}"
    if settings.pod_image_ref is None:
        return "Verda needs an image, and PRISM_POD_IMAGE_REF names none"
    if settings.pod_docker_credential_id is not None:
        return "the pod's image is in a private registry, which only Lium has credentials for"
    return None
