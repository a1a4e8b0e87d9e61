# PRISM writes this into a home's dagster/ at each start, with the operator's overrides.
telemetry:
  enabled: false
nux:
  enabled: false
run_coordinator:
  module: dagster.core.run_coordinator
  class: QueuedRunCoordinator
  config:
    dequeue_interval_seconds: 1
concurrency:
  runs:
    max_concurrent_runs: 12
    tag_concurrency_limits:
      # A flood of one kind of step, such as slow downloads, holds up no other kind.
      - key: prism/step
        value:
          applyLimitPerUniqueValue: true
        limit: 4
      # A submission's steps wait for one another in the queue, and not on its lock.
      - key: dagster/partition
        value:
          applyLimitPerUniqueValue: true
        limit: 1
  # Each pool stands for something that does one thing at a time, such as the audit compute.
  pools:
    default_limit: 1
    granularity: run
run_launcher:
  module: prism_assets.runtime.launcher
  class: ForkingLauncher
# What a run prints goes to logs/daemon.log. Capturing it too would cost four processes a run.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
python_logs:
  python_log_level: INFO
  # A run's log shows each change of status, and what was done with pods.
  managed_python_loggers:
    - prism_resources
    - prism_services.audit
    - prism_services.runs.driver
    - prism_services.runs.pods
    - prism_services.runs.reconcile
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
# PRISM declares no freshness policy and no automation condition, so these daemons would only idle.
freshness:
  enabled: false
auto_materialize:
  enabled: false
  use_sensors: false
# The job `prune` removes the other ticks, and the runs.
retention:
  sensor:
    purge_after_days:
      skipped: 1
