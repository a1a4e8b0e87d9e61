# For Dagster's own chart, at the version of Dagster in constraints.txt. See docs/deploy.md.
# Change the image and the database's host.
global:
  postgresqlSecretName: prism-postgresql
generatePostgresqlPasswordSecret: false

postgresql:
  enabled: false
  postgresqlHost: postgres.example
  postgresqlUsername: prism
  postgresqlDatabase: prism
  postgresqlScheme: postgresql+psycopg2
  # Dagster has a `runs` table too, so it gets a schema of its own.
  postgresqlParams:
    options: -csearch_path=dagster
    connect_timeout: "10"
  service:
    port: 5432

# The sensors run here.
dagster-user-deployments:
  enabled: true
  deployments:
    - name: prism
      dagsterApiGrpcArgs: [--module-name, prism_assets.definitions]
      port: 3030
      includeConfigInLaunchedRuns:
        enabled: false
      deploymentStrategy:
        type: Recreate
      image: &image
        repository: registry.example/prism
        tag: "0.1.0"
        pullPolicy: IfNotPresent
      podSecurityContext: &user
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
      envConfigMaps: &settings
        - name: prism
      volumes: &volumes
        - name: state
          persistentVolumeClaim: { claimName: prism }
        - name: secrets
          secret: { secretName: prism, defaultMode: 288 } # 0440
      volumeMounts: &mounts
        - { name: state, mountPath: /var/lib/prism }
        - { name: secrets, mountPath: /run/secrets/prism, readOnly: true }

# Steps take seconds and wait for no GPU, so they are forked in the daemon's pod.
runLauncher:
  type: CustomRunLauncher
  config:
    customRunLauncher:
      module: prism_assets.runtime.launcher
      class: ForkingLauncher
      config: {}

concurrency:
  enabled: true
  runs:
    maxConcurrentRuns: 12
    tagConcurrencyLimits:
      - key: prism/step
        value:
          applyLimitPerUniqueValue: true
        limit: 4
      - key: dagster/partition
        value:
          applyLimitPerUniqueValue: true
        limit: 1
  pools:
    defaultLimit: 1
    granularity: run

pythonLogs:
  pythonLogLevel: INFO
  managedPythonLoggers:
    - prism_resources
    - prism_services.audit
    - prism_services.runs.driver
    - prism_services.runs.pods
    - prism_services.runs.reconcile

dagsterDaemon:
  image: *image
  podSecurityContext: *user
  envConfigMaps: *settings
  volumes: *volumes
  volumeMounts: *mounts
  runCoordinator:
    enabled: true
    type: QueuedRunCoordinator
    config:
      queuedRunCoordinator:
        dequeueIntervalSeconds: 1
  runMonitoring:
    enabled: true
    startTimeoutSeconds: 60
    pollIntervalSeconds: 10
    maxResumeRunAttempts: 0
    maxRuntimeSeconds: 3600

# The UI has no login. It gets no ingress, and prism.yaml closes it to other namespaces.
dagsterWebserver:
  image: *image
  podSecurityContext: *user
  service:
    type: ClusterIP
    port: 3000
ingress:
  enabled: false

computeLogManager:
  type: NoOpComputeLogManager
retention:
  enabled: true
  sensor:
    purgeAfterDays:
      skipped: 1
telemetry:
  enabled: false
