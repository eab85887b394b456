# Prometheus rules for Firebreak; see docs/monitoring.md. They expect every control node in a scrape job named "firebreak".
# A gauge of the whole fleet is the same on each node, so the rules take its max and never its sum.
groups:
  - name: firebreak-node
    rules:
      - alert: FirebreakDown
        expr: up{job="firebreak"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus cannot reach {{ $labels.instance }}."
      - alert: FirebreakNotReady
        expr: firebreak_unready{reason=~"database|bucket|disk"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is not ready, because of its {{ $labels.reason }}. Its log has the cause."
      - alert: FirebreakStartIsSlow
        expr: firebreak_unready{reason="starting"} == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has not booted its trial VM. Run `firebreak doctor` there."
      - alert: FirebreakDeliveriesRefused
        expr: increase(firebreak_deliveries_total{result="unavailable"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not take some deliveries. It asks GitHub for them again."
      - alert: FirebreakDiskFilling
        expr: firebreak_disk_free_bytes < 2 * firebreak_disk_floor_bytes
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The state folder of {{ $labels.instance }} is nearly too full to start a job."
      - alert: FirebreakOverDiskBudget
        expr: sum without (kind) (firebreak_disk_stored_bytes) > firebreak_disk_budget_bytes
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} must keep more than limits.disk_budget. Run `firebreak disk` there."
      - alert: FirebreakReloadRefused
        expr: firebreak_config_reload_failed == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its configuration and keeps the old policy. It would not start again."
      - alert: FirebreakCertificateExpires
        expr: firebreak_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires within a week."
      - alert: FirebreakGaugesMissing
        expr: firebreak_read_failed == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot read the gauges of {{ $labels.source }}, so their alerts are blind."
  - name: firebreak-jobs
    rules:
      - alert: FirebreakQueueIsOld
        expr: max by (job, reason) (firebreak_queue_oldest_seconds{reason!="needs"}) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A job has been queued for over 30 minutes, and waits for: {{ $labels.reason }}."
      - alert: FirebreakPlanningIsBehind
        expr: max by (job) (firebreak_plans_pending) > 50
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Deliveries are stored faster than they are planned."
      - alert: FirebreakRunnerErrors
        expr: >-
          sum by (job) (increase(firebreak_attempts_total{conclusion="error", cause!="limit"}[30m])) > 3
          and sum by (job) (increase(firebreak_attempts_total{conclusion="error", cause!="limit"}[30m])) > 0.1 * sum by (job) (increase(firebreak_attempts_total[30m]))
        labels: {severity: critical}
        annotations:
          summary: "Over a tenth of attempts end by the runner's fault."
      - alert: FirebreakLeasesLost
        expr: sum by (job) (increase(firebreak_leases_lost_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Jobs were taken back from a worker that went silent."
      - alert: FirebreakWorkerDown
        expr: max by (job, worker) (firebreak_worker_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The worker {{ $labels.worker }} is not heard from. If it is gone for good, revoke it."
      - alert: FirebreakWorkerDiskFull
        expr: max by (job, worker) (firebreak_worker_disk_full) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The worker {{ $labels.worker }} has no room for a job of the default size."
      - alert: FirebreakPoolUnhealthy
        expr: max by (job, pool) (firebreak_pool_healthy) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The pool {{ $labels.pool }} starts no runner. `firebreak pools` says why."
      - alert: FirebreakRunnerExpires
        expr: min by (job, pool) (firebreak_runner_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "GitHub will refuse the runner program of {{ $labels.pool }} within a week. Run `firebreak runner update`."
  - name: firebreak-results
    rules:
      - alert: FirebreakChecksFailing
        expr: max by (job) (firebreak_checks_failing) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "GitHub does not take some updates of Checks."
      - alert: FirebreakRateLimitIsLow
        expr: min by (job) (firebreak_github_requests_left / firebreak_github_requests_limit) < 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An installation has under a tenth of its hour's requests left."
      - alert: FirebreakRateLimited
        expr: max by (job) (firebreak_github_holds) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "GitHub has told an installation to wait, so its jobs and Checks do."
      - alert: FirebreakRecordsUnsealed
        expr: max by (job) (firebreak_records_unsealed_oldest_seconds) > 600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A job that ended over ten minutes ago has no seal."
      - alert: FirebreakSIEMIsBehind
        expr: max by (job, siem) (firebreak_siem_lag_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The SIEM {{ $labels.siem }} is over 15 minutes behind. `firebreak audit status` says why."
