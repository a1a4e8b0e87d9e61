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
run_launcher:
  module: prism_assets.runtime.launcher
  class: ForkingLauncher
# What a run prints goes to logs/daemon.log. Capturing it too would cost four processes a run.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
python_logs:
  python_log_level: INFO
run_monitoring:
  enabled: true
  poll_interval_seconds: 10
  start_timeout_seconds: 60
  # No step waits for a pod, so a run that is this old is dead.
  max_runtime_seconds: 3600
# So that a flood of submissions never keeps an epoch's sensor waiting.
sensors:
  use_threads: true
  num_workers: 4
retention:
  sensor:
    purge_after_days:
      skipped: 1
