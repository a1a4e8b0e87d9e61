# Prometheus rules for a scrape job named `prism`. docs/runbook.md says what to do about each.
groups:
  - name: prism
    rules:
      - alert: PrismIsDown
        expr: up{job="prism"} == 0 or absent(up{job="prism"})
        for: 5m
        annotations:
          summary: The API or its store does not answer.
      - alert: PrismDutyHasStopped
        expr: prism_duty_age_seconds > prism_duty_limit_seconds
        for: 10m
        annotations:
          summary: The duty {{ $labels.duty }} has stopped succeeding.
      - alert: PrismDiskIsLow
        expr: prism_free_disk_bytes < 20e9
        for: 10m
        annotations:
          summary: The home or the checkpoints have under 20 GB of disk left.
