"""Everything that Dagster loads. Each run loads it again, so nothing here imports torch."""

import dagster as dg

from prism_assets.analytics import assets as analytics_assets
from prism_assets.analytics import jobs as analytics_jobs
from prism_assets.analytics import sensors as analytics_sensors
from prism_assets.audits import assets as audit_assets
from prism_assets.audits import jobs as audit_jobs
from prism_assets.audits import sensors as audit_sensors
from prism_assets.epochs import assets as epoch_assets
from prism_assets.epochs import jobs as epoch_jobs
from prism_assets.epochs import sensors as epoch_sensors
from prism_assets.foundations import assets as foundation_assets
from prism_assets.foundations import jobs as foundation_jobs
from prism_assets.foundations import sensors as foundation_sensors
from prism_assets.publishing import assets as publishing_assets
from prism_assets.publishing import jobs as publishing_jobs
from prism_assets.publishing import sensors as publishing_sensors
from prism_assets.rescoring import assets as rescoring_assets
from prism_assets.rescoring import jobs as rescoring_jobs
from prism_assets.rescoring import sensors as rescoring_sensors
from prism_assets.rescoring.executor import here_or_on_workers
from prism_assets.submissions import assets as submission_assets
from prism_assets.submissions import jobs as submission_jobs
from prism_assets.submissions import sensors as submission_sensors
from prism_assets.upkeep import jobs as upkeep_jobs
from prism_assets.upkeep import sensors as upkeep_sensors
from prism_resources.dagster import PlatformResource

SENSORS = [
    foundation_sensors.rounds,
    submission_sensors.intake,
    submission_sensors.running_pods,
    rescoring_sensors.rules,
    audit_sensors.audits,
    publishing_sensors.new_best,
    epoch_sensors.epochs,
    epoch_sensors.champion,
    analytics_sensors.lake,
    upkeep_sensors.reconciler,
]

defs = dg.Definitions(
    assets=dg.load_assets_from_modules(
        [
            foundation_assets,
            submission_assets,
            audit_assets,
            publishing_assets,
            rescoring_assets,
            epoch_assets,
            analytics_assets,
        ]
    ),
    jobs=[
        foundation_jobs.open_round,
        foundation_jobs.build_pack,
        foundation_jobs.show_anchors,
        submission_jobs.start,
        submission_jobs.stage_exam,
        submission_jobs.finish,
        rescoring_jobs.rescore,
        rescoring_jobs.regrade,
        audit_jobs.audit,
        publishing_jobs.publish,
        epoch_jobs.emit,
        epoch_jobs.rerun,
        analytics_jobs.publish,
        upkeep_jobs.retry_submission,
        upkeep_jobs.reset_slot,
        upkeep_jobs.request_an_audit,
    ],
    sensors=SENSORS,
    resources={"platform": PlatformResource()},
    loggers={"console": dg.json_console_logger},
    executor=here_or_on_workers,
)
