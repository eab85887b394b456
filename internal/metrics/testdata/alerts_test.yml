# Cases for `promtool test rules`.
rule_files: [../../../deploy/alerts.yml]
tests:
  - name: a drain is no alarm, and a full disk is
    interval: 1m
    input_series:
      - {series: 'firebreak_unready{job="firebreak", instance="a", reason="draining"}', values: 1x10}
      - {series: 'firebreak_unready{job="firebreak", instance="b", reason="disk"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 1m, alertname: FirebreakNotReady}
      - eval_time: 5m
        alertname: FirebreakNotReady
        exp_alerts:
          - exp_labels: {job: firebreak, instance: b, reason: disk, severity: critical}
            exp_annotations: {summary: "b is not ready, because of its disk. Its log has the cause."}

  - name: two nodes give one alert, and a job that waits for another gives none
    interval: 1m
    input_series:
      - {series: 'firebreak_queue_oldest_seconds{job="firebreak", instance="a", reason="cpus"}', values: 2000x10}
      - {series: 'firebreak_queue_oldest_seconds{job="firebreak", instance="b", reason="cpus"}', values: 2000x10}
      - {series: 'firebreak_queue_oldest_seconds{job="firebreak", instance="a", reason="disk"}', values: 1000x10}
      - {series: 'firebreak_queue_oldest_seconds{job="firebreak", instance="b", reason="disk"}', values: 1000x10}
      - {series: 'firebreak_queue_oldest_seconds{job="firebreak", instance="a", reason="needs"}', values: 9000x10}
    alert_rule_test:
      - eval_time: 6m
        alertname: FirebreakQueueIsOld
        exp_alerts:
          - exp_labels: {job: firebreak, reason: cpus, severity: warning}
            exp_annotations: {summary: "A job has been queued for over 30 minutes, and waits for: cpus."}

  - name: failing jobs are not the runner's fault
    interval: 1m
    input_series:
      - {series: 'firebreak_attempts_total{job="firebreak", conclusion="failure", cause="exit_status"}', values: 0+10x70}
      - {series: 'firebreak_attempts_total{job="firebreak", conclusion="error", cause="vm_lost"}', values: 0+1x30 35+5x39}
    alert_rule_test:
      - {eval_time: 30m, alertname: FirebreakRunnerErrors}
      - eval_time: 60m
        alertname: FirebreakRunnerErrors
        exp_alerts:
          - exp_labels: {job: firebreak, severity: critical}
            exp_annotations: {summary: "Over a tenth of attempts end by the runner's fault."}

  - name: the kinds count against the budget together
    interval: 1m
    input_series:
      - {series: 'firebreak_disk_stored_bytes{job="firebreak", instance="a", kind="images"}', values: 60x70}
      - {series: 'firebreak_disk_stored_bytes{job="firebreak", instance="a", kind="caches"}', values: 60x70}
      - {series: 'firebreak_disk_budget_bytes{job="firebreak", instance="a"}', values: 100x70}
    alert_rule_test:
      - eval_time: 65m
        alertname: FirebreakOverDiskBudget
        exp_alerts:
          - exp_labels: {job: firebreak, instance: a, severity: warning}
            exp_annotations: {summary: "a must keep more than limits.disk_budget. Run `firebreak disk` there."}
