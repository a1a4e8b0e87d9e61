rule_files: [../deploy/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="prism"}', values: 1x200 0x20 }
      - { series: 'prism_duty_age_seconds{duty="seal"}', values: 0+60x220 }
      - { series: 'prism_duty_limit_seconds{duty="seal"}', values: 7200x220 }
      - { series: 'prism_duty_age_seconds{duty="chain"}', values: 30x220 }
      - { series: 'prism_duty_limit_seconds{duty="chain"}', values: 900x220 }
      - { series: prism_free_disk_bytes, values: 50e9x150 10e9x70 }
    alert_rule_test:
      - { eval_time: 100m, alertname: PrismDutyHasStopped }
      - { eval_time: 100m, alertname: PrismDiskIsLow }
      - { eval_time: 100m, alertname: PrismIsDown }
      - eval_time: 140m
        alertname: PrismDutyHasStopped
        exp_alerts:
          - exp_labels: { duty: seal }
            exp_annotations: { summary: The duty seal has stopped succeeding. }
      - eval_time: 170m
        alertname: PrismDiskIsLow
        exp_alerts:
          - exp_annotations: { summary: The home or the checkpoints have under 20 GB of disk left. }
      - eval_time: 210m
        alertname: PrismIsDown
        exp_alerts:
          - exp_labels: { job: prism }
            exp_annotations: { summary: The API or its store does not answer. }
