"""Finds the scoring rule and the anchor set in force, and checks that `live` may use them."""

from prism_core.emission.variance import MAX_CLONE_RATE
from prism_core.errors import OperatorFault, PrismError
from prism_core.scoring.anchors import AnchorSet, builtin_anchor_sets
from prism_core.scoring.final import Rule
from prism_resources.deployment import Deployment
from prism_resources.settings import Settings
from prism_resources.store import Transaction
from prism_resources.store.anchors import AnchorEntry

DEFAULT_VERSION = 3
REMEDIES = {
    "placeholder": "is a placeholder: make a set with `prism anchors calibrate`, "
    "then pre-register and activate it",
    "calibrated": "was not pre-registered: run `prism anchors preregister {0}`, "
    "then `prism anchors activate {0}`",
    "preregistered": "has not been activated since it was pre-registered: "
    "run `prism anchors activate {0}`",
}


def anchor_entries(tx: Transaction) -> list[AnchorEntry]:
    """Returns the built-in placeholder sets and then the calibrated sets, by version."""
    placeholders = [
        AnchorEntry(version=s.version, content=s.content, sha256=s.sha256, is_placeholder=True)
        for s in builtin_anchor_sets().values()
    ]
    return placeholders + tx.anchors.calibrated()


def anchor_entry(tx: Transaction, version: int) -> AnchorEntry:
    entry = next((each for each in anchor_entries(tx) if each.version == version), None)
    if entry is None:
        raise OperatorFault(f"there is no anchor set v{version}: see `prism anchors list`")
    return entry


def anchor_set(tx: Transaction, version: int) -> AnchorSet:
    """Returns a parsed set. Raises OperatorFault if there is none, or if its bytes have changed."""
    entry = anchor_entry(tx, version)
    if not entry.is_intact:
        raise OperatorFault(
            f"anchor set v{version} no longer has its hash {entry.sha256}: "
            "restore it from a backup, or calibrate another"
        )
    return AnchorSet.parse(entry.content)


def version_in_use(settings: Settings, tx: Transaction) -> int:
    if settings.anchor_version is not None:
        return settings.anchor_version
    return tx.anchors.last_activated() or DEFAULT_VERSION


def anchors_in_use(settings: Settings, tx: Transaction) -> AnchorSet:
    return anchor_set(tx, version_in_use(settings, tx))


def configured_rule(settings: Settings, tx: Transaction) -> Rule:
    """Returns the rule that the settings name. Raises OperatorFault if it may not be used here."""
    mode = settings.scoring_mode
    if mode != "composite":
        return Rule(mode)
    rule = Rule(mode, anchors_in_use(settings, tx))
    check_rule(settings, tx, rule)
    return rule


def rule_in_force(settings: Settings, tx: Transaction) -> Rule:
    """Returns the rule for new scores. It follows the settings once all scores are rescored."""
    terms = tx.terms.get()
    return configured_rule(settings, tx) if terms is None else rule_named(tx, terms.rule)


def rule_of_score(tx: Transaction, submission_id: str) -> Rule:
    """Returns the rule that a submission's present score was made under."""
    mode, _, anchor_version = tx.scores.scales(submission_id)[submission_id]
    return Rule(mode, None if anchor_version is None else anchor_set(tx, anchor_version))


def rule_names(tx: Transaction) -> list[str]:
    return [rule.name for rule in _rules(tx)]


def rule_named(tx: Transaction, name: str) -> Rule:
    """Returns any rule, for a preview. Call `check_rule` before its scores count."""
    rule = next((each for each in _rules(tx) if each.name == name), None)
    if rule is None:
        raise PrismError(f"there is no rule {name!r}; choose from {', '.join(rule_names(tx))}")
    return rule


def check_rule(settings: Settings, tx: Transaction, rule: Rule) -> None:
    """Raises OperatorFault under `live` unless the rule's anchor set was pre-registered first."""
    if settings.profile != "live" or rule.anchors is None:
        return
    version = rule.anchors.version
    if remedy := REMEDIES.get(anchor_entry(tx, version).status):
        raise OperatorFault(
            f"the live profile refuses composite scoring, as anchor set v{version} "
            + remedy.format(version)
        )


def check_rules(deployment: Deployment, tx: Transaction) -> None:
    """Raises OperatorFault, saying what to do, if the settings cannot be scored or paid under."""
    settings = deployment.settings
    anchors_in_use(settings, tx)  # in every mode, it shapes the exam
    configured_rule(settings, tx)
    if settings.profile == "live" and settings.emission_mode == "sig":
        _check_seed_variance(tx, deployment.recipe.competition_id)


def _check_seed_variance(tx: Transaction, competition_id: str) -> None:
    measured = tx.anchors.variance(competition_id)
    if measured is None:
        raise OperatorFault(
            f"the live profile refuses `sig` until the seed variance of {competition_id} "
            "is measured: run `prism anchors replicate`"
        )
    if (rate := measured.variance.clone_rate) >= MAX_CLONE_RATE:
        raise OperatorFault(
            f"the live profile refuses `sig`: at the measured seed variance a clone of the "
            f"champion takes the crown in {rate:.1%} of rounds, and it must be under "
            f"{MAX_CLONE_RATE:.0%}. Set PRISM_EMISSION_MODE to wta or top3"
        )


def _rules(tx: Transaction) -> list[Rule]:
    sets = (AnchorSet.parse(entry.content) for entry in anchor_entries(tx) if entry.is_intact)
    return [
        Rule("benchmarks"),
        Rule("shadow"),
        Rule("bits_per_byte"),
        *(Rule("composite", s) for s in sets),
    ]
