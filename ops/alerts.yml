# Prometheus rules for the `metrics` feature. Add this file to `rule_files`.
# The label `key` is a lock's template, so each rule sees all the keys of a template as one.
# scripts/test-alerts tests the rules with alerts.test.yml.
groups:
  - name: distributed-lock
    rules:
      # The calls that ended in the last 5 minutes.
      #
      # A process creates a counter on first use, so Prometheus first sees it at 1 or more, and
      # `increase` misses those calls. The first two terms give the whole value of a new counter.
      # The first finds a counter unseen for an hour. The second finds one that was missing from a
      # good scrape, as after a restart. A failed scrape alone makes no counter new.
      - record: job_key_outcome:distributed_lock_calls:increase5m
        expr: |
          sum by (job, key, outcome) (
            (
              last_over_time(distributed_lock_calls_total[5m])
              unless last_over_time(distributed_lock_calls_total[1h] offset 5m)
            )
            or (
              distributed_lock_calls_total
              and count_over_time(distributed_lock_calls_total[5m])
                < on (job, instance) group_left max by (job, instance) (sum_over_time(up[5m]))
            )
            or increase(distributed_lock_calls_total[5m])
          )

      # A short failover stays below this share. The series exists only above it.
      - record: job:distributed_lock_store_down:ratio5m
        expr: |
          sum by (job) (job_key_outcome:distributed_lock_calls:increase5m{outcome="unavailable"})
            / sum by (job) (job_key_outcome:distributed_lock_calls:increase5m)
            > 0.2

      # The callers that wait for a template on which no hold has ended for 5 minutes.
      #
      # Callers that time out leave gaps in the gauge, so the rule takes its recent maximum.
      # The gauge leaves out a standby for leader. Callers also wait while the store is down.
      - record: job_key:distributed_lock_stalled:max2m
        expr: |
          sum by (job, key) (max_over_time(distributed_lock_waiting[2m])) > 0
          unless on (job, key)
            job_key_outcome:distributed_lock_calls:increase5m{outcome=~"released|dropped|lost|replayed"} > 0
          unless on (job) job:distributed_lock_store_down:ratio5m

      # Replicas that race for a scheduled job are busy by design, and stay below 30 calls.
      # A stuck key takes 5 minutes to count as stalled, so `for` must be longer than that.
      - alert: LockBusy
        expr: |
          (sum by (job, key) (job_key_outcome:distributed_lock_calls:increase5m{outcome="busy"}) >= 30)
            / sum by (job, key) (job_key_outcome:distributed_lock_calls:increase5m)
            > 0.1
          unless on (job, key) job_key:distributed_lock_stalled:max2m
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls for {{ $labels.key }} find the lock busy."
          runbook: docs/runbook.md#a-key-is-busy

      # One loss can mean two holders at once, so this alert doesn't wait.
      - alert: LockLost
        expr: sum by (job, key) (job_key_outcome:distributed_lock_calls:increase5m{outcome="lost"}) > 0
        labels:
          severity: critical
        annotations:
          summary: "A call lost its lock on {{ $labels.key }} before its body ended."
          runbook: docs/runbook.md#a-lock-was-lost

      - alert: LockStuck
        expr: job_key:distributed_lock_stalled:max2m
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Callers wait for {{ $labels.key }}, and none gets the lock."
          runbook: docs/runbook.md#a-deadlock

      - alert: LockStoreDown
        expr: job:distributed_lock_store_down:ratio5m
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Lock calls of {{ $labels.job }} fail because the store is unavailable."
          runbook: docs/runbook.md#the-store-is-down
