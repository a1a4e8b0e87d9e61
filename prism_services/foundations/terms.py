"""Keeps a store to the terms that its scores were earned under, so that like competes with like.

The terms are the profile, the chain, the netuid, the tier, the recipe and the scoring rule. A store
records them when it is first used, and refuses other settings until `prism switch` has moved it.
"""

from urllib.parse import urlsplit

from eval_packs import G2_TASKS, Pack
from prism_core.errors import OperatorFault
from prism_core.submission import Json
from prism_resources.deployment import Deployment
from prism_resources.store import Transaction
from prism_resources.store.terms import Terms
from prism_services.foundations.rules import check_rules, configured_rule

NETWORK = ("profile", "chain", "netuid")
"""The terms that say who is paid. The others say what a run is."""
NO_TERMS = {
    "install_timeout_secs", "build_timeout_s", "train_grace_s", "checkpoint_timeout_s",
    "eval_timeout_s", "flops_probe_samples", "dataset_ref", "dataset_url", "automodel_repo_url",
    "sealed_documents", "sealed_probes",
}  # fmt: skip
"""The fields of a recipe that can change while its runs stay comparable."""


def terms_of(deployment: Deployment) -> Json:
    """Returns the terms that the settings give, but for the rule. None of them is a secret."""
    settings, recipe = deployment.settings, deployment.recipe
    endpoint, pack = settings.chain_endpoint or "local", settings.eval_assets_dir
    return {
        "profile": settings.profile,
        "chain": urlsplit(endpoint).hostname or endpoint,
        "netuid": settings.netuid,
        "tier": Pack.open(pack).tier if pack else settings.tier,
        **recipe.model_dump(mode="json", exclude=NO_TERMS),
        "dataset_sha256": recipe.dataset_sha256 or deployment.given_corpus.sha256,
        "g2_tasks": sorted(settings.eval_g2_tasks or G2_TASKS),
        "arch": settings.test_arch,
    }


def differences(stored: Json, ours: Json) -> dict[str, str]:
    """Describes each stored term that differs. One that a later release adds does not count."""
    return {
        name: f"{name} is {ours[name]}, and was {was}"
        for name, was in stored.items()
        if ours.get(name, was) != was
    }


def stored_terms(deployment: Deployment, tx: Transaction, ours: Json) -> Terms:
    """Returns the store's terms. A store that has none takes ours, but for its entries' profile."""
    if terms := tx.terms.get():
        return terms
    profile = next((row.profile for row in tx.submissions.newest(limit=1)), ours["profile"])
    return tx.terms.adopt(
        {**ours, "profile": profile}, configured_rule(deployment.settings, tx).name
    )


def terms_id(deployment: Deployment, tx: Transaction, ours: Json) -> int | None:
    """Returns the id to stamp on a run that is made under our terms, if they are the store's."""
    terms = stored_terms(deployment, tx, ours)
    return None if differences(terms.document, ours) else terms.id


def require_same_terms(
    deployment: Deployment, *, rule_too: bool = True, records: bool = True
) -> None:
    """Raises OperatorFault, with the command that moves the store, if the settings have changed.

    A store with no submission follows the settings in all but the network. Without `records`, a
    store that has no terms is left without.
    """
    ours = terms_of(deployment)
    with deployment.store.write() as tx:
        if rule_too:
            check_rules(deployment, tx)
        if not records and tx.terms.get() is None:
            return
        terms = stored_terms(deployment, tx, ours)
        changed = differences(terms.document, ours)
        rule = configured_rule(deployment.settings, tx).name if rule_too else terms.rule
        if not (changed or rule != terms.rule):
            return
        if not tx.submissions.newest(limit=1) and changed.keys().isdisjoint(NETWORK):
            tx.terms.amend(document=ours, rule=rule)
            return
    if changed:
        raise OperatorFault(
            f"these settings differ from those of the store in {deployment.home.root}: "
            f"{'; '.join(changed.values())}. Set them back, use another PRISM_HOME, or move the "
            "store over with `prism switch`"
        )
    raise OperatorFault(
        f"the store's scores were made under the rule {terms.rule}, and the settings name {rule}. "
        "Set it back, or move the scores over with `prism rescore`"
    )
