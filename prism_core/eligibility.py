from prism_core.recipe import Profile
from prism_core.submission import Submission
from prism_resources.platform import Platform


def is_payable(platform: Platform, submission: Submission) -> bool:
    """Whether its score may be paid, crowned or published now."""
    audited = submission.labels is not None and submission.labels.audited
    return is_eligible(platform, submission) and (audited or not platform.settings.audit_compute)


def is_eligible(platform: Platform, submission: Submission) -> bool:
    """By the stamps of its intake, and by whether it trained through the meter."""
    attested = submission.labels is not None and submission.labels.attested
    return is_ours(platform, submission) and (attested or platform.settings.pay_unattested)


def is_ours(platform: Platform, submission: Submission) -> bool:
    return (submission.profile, submission.competition_id) == our_contest(platform)


def our_contest(platform: Platform) -> tuple[Profile, str]:
    """The profile and the competition that this deployment stamps at intake."""
    return platform.settings.profile, platform.recipe.competition_id
