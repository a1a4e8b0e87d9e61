"""The `verda` backend, which runs training and the exam as one job in a serverless container.

Verda offers no SSH, and a job's request and reply are small messages, so no weights travel. Read
`backend.py` first, then `jobs.py`. `job_server.py` is the program inside the container.

The container keeps the exam in memory until training has frozen the weights. Its reply holds both
reports, the checkpoint's index and the end of each log. A deployment counts as released once Verda
answers 404 for it. Credentials go only to `https` or loopback addresses, follow no redirect, and
are in no job, container setting, ledger, log or error.
"""

from prism_resources.settings import Settings


def unsupported(settings: Settings) -> str | None:
    """Returns why a run under these settings cannot work on Verda, or None if it may."""
    if settings.pod_gpu_count > 1:
        return f"a Verda job has one GPU, and runs here take {settings.pod_gpu_count}"
    if settings.pod_image_ref is None:
        return "Verda needs an image, and PRISM_POD_IMAGE_REF names none"
    if settings.pod_docker_credential_id is not None:
        return "the pod's image is in a private registry, which only Lium has credentials for"
    return None
