# Copied into a new Dagster home. An operator's edits there are kept.
telemetry:
  enabled: false
nux:
  enabled: false
run_coordinator:
  module: dagster.core.run_coordinator
  class: QueuedRunCoordinator
  config:
    max_concurrent_runs: 12
    # So that a flood of one kind of step, such as slow downloads, holds up no other kind.
    tag_concurrency_limits:
      - key: prism/step
        value:
          applyLimitPerUniqueValue: true
        limit: 4
    dequeue_interval_seconds: 1
run_monitoring:
  enabled: true
  poll_interval_seconds: 30
  # No step waits for a pod, so a run that is this old is dead.
  max_runtime_seconds: 3600
retention:
  sensor:
    purge_after_days:
      skipped: 1
