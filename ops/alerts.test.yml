# Cases for alerts.yml. Each has a sample a minute, and names every alert that fires in its hour.
# `5+2x10` is 5 and ten steps of 2. `_x10` is ten minutes with no sample.
rule_files:
  - alerts.yml
evaluation_interval: 1m

tests:
  - name: Healthy traffic has a queue and a few failures
    interval: 1m
    input_series:
      - series: 'distributed_lock_calls_total{job="shop", instance="a", key="order:<id>", outcome="released"}'
        values: 0+600x60
      - series: 'distributed_lock_calls_total{job="shop", instance="a", key="order:<id>", outcome="busy"}'
        values: 0+20x60
      - series: 'distributed_lock_calls_total{job="shop", instance="a", key="order:<id>", outcome="cancelled"}'
        values: 0+5x60
      - series: 'distributed_lock_calls_total{job="shop", instance="a", key="order:<id>", outcome="unavailable"}'
        values: _x20 1x40
      - series: 'distributed_lock_waiting{job="shop", instance="a", key="order:<id>"}'
        values: 3x60
      - series: 'distributed_lock_held{job="shop", instance="a", key="order:<id>"}'
        values: 1x60
    promql_expr_test:
      - expr: &fired group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 1h
        exp_samples: []

  - name: A process that goes idle is healthy
    interval: 1m
    input_series:
      - series: 'distributed_lock_calls_total{job="shop", instance="a", key="order:<id>", outcome="released"}'
        values: 0+600x10 6000x49
      - series: 'distributed_lock_waiting{job="shop", instance="a", key="order:<id>"}'
        values: 1x10 0x49
    promql_expr_test:
      - expr: *fired
        eval_time: 1h
        exp_samples: []

  - name: Callers that get a stored result are not stuck
    interval: 1m
    input_series:
      - series: 'distributed_lock_calls_total{job="shop", instance="a", key="order:<id>", outcome="replayed"}'
        values: 0+600x60
      - series: 'distributed_lock_waiting{job="shop", instance="a", key="order:<id>"}'
        values: 1x60
    promql_expr_test:
      - expr: *fired
        eval_time: 1h
        exp_samples: []

  # The standby, instance b, has no series for the key that it stands for.
  - name: A leader and its standby are healthy
    interval: 1m
    input_series:
      - series: 'distributed_lock_held{job="shop", instance="a", key="src/main.rs:9"}'
        values: 1x60
      - series: 'distributed_lock_calls_total{job="shop", instance="b", key="order:<id>", outcome="released"}'
        values: 0+600x60
      - series: 'distributed_lock_waiting{job="shop", instance="b", key="order:<id>"}'
        values: 0x60
    promql_expr_test:
      - expr: *fired
        eval_time: 1h
        exp_samples: []

  - name: Replicas that race for a scheduled job are healthy
    interval: 1m
    input_series:
      - series: 'distributed_lock_calls_total{job="shop", instance="a", key="order:<id>", outcome="released"}'
        values: 0+1x60
      - series: 'distributed_lock_calls_total{job="shop", instance="b", key="order:<id>", outcome="busy"}'
        values: 0+1x60
      - series: 'distributed_lock_calls_total{job="shop", instance="c", key="order:<id>", outcome="busy"}'
        values: 0+1x60
    promql_expr_test:
      - expr: *fired
        eval_time: 1h
        exp_samples: []

  - name: A wait of three minutes is not stuck
    interval: 1m
    input_series:
      - series: 'distributed_lock_waiting{job="shop", instance="a", key="order:<id>"}'
        values: 0x19 1x2 0x37
      - series: 'distributed_lock_calls_total{job="shop", instance="a", key="order:<id>", outcome="released"}'
        values: _x23 2x37
    promql_expr_test:
      - expr: *fired
        eval_time: 1h
        exp_samples: []

  - name: One process that waits while another gets the lock is not stuck
    interval: 1m
    input_series:
      - series: 'distributed_lock_waiting{job="shop", instance="a", key="order:<id>"}'
        values: 1x60
      - series: 'distributed_lock_calls_total{job="shop", instance="b", key="order:<id>", outcome="released"}'
        values: 0+600x60
    promql_expr_test:
      - expr: *fired
        eval_time: 1h
        exp_samples: []

  - name: A short burst of busy calls passes
    interval: 1m
    input_series:
      - series: 'distributed_lock_calls_total{job="shop", instance="a", key="order:<id>", outcome="released"}'
        values: 0+600x60
      - series: 'distributed_lock_calls_total{job="shop", instance="a", key="order:<id>", outcome="busy"}'
        values: _x20 500+500x2 1500x37
    promql_expr_test:
      - expr: *fired
        eval_time: 1h
        exp_samples: []

  - name: A failover of half a minute passes
    interval: 1m
    input_series:
      - series: 'distributed_lock_calls_total{job="shop", instance="a", key="order:<id>", outcome="released"}'
        values: 0+600x20 12300+600x39
      - series: 'distributed_lock_calls_total{job="shop", instance="a", key="order:<id>", outcome="unavailable"}'
        values: _x21 300x39
    promql_expr_test:
      - expr: *fired
        eval_time: 1h
        exp_samples: []

  - name: A quarter of the calls are busy
    interval: 1m
    input_series:
      - series: 'distributed_lock_calls_total{job="shop", instance="a", key="order:<id>", outcome="released"}'
        values: 0+600x60
      - series: 'distributed_lock_calls_total{job="shop", instance="a", key="order:<id>", outcome="busy"}'
        values: _x10 200+200x30 6200x19
      - series: 'distributed_lock_waiting{job="shop", instance="a", key="order:<id>"}'
        values: 9x60
    alert_rule_test:
      - { eval_time: 18m, alertname: LockBusy, exp_alerts: [] }
      - eval_time: 30m
        alertname: LockBusy
        exp_alerts: &LockBusy
          - exp_labels: { job: shop, key: "order:<id>", severity: warning }
            exp_annotations:
              summary: 25% of the calls for order:<id> find the lock busy.
              runbook: docs/runbook.md#a-key-is-busy
      - { eval_time: 50m, alertname: LockBusy, exp_alerts: [] }
    promql_expr_test:
      - expr: *fired
        eval_time: 1h
        exp_samples: [{ labels: '{alertname="LockBusy"}', value: 1 }]

  - name: Callers that never wait find a key taken for good
    interval: 1m
    input_series:
      - series: 'distributed_lock_calls_total{job="shop", instance="a", key="order:<id>", outcome="busy"}'
        values: 0+60x60
      - series: 'distributed_lock_waiting{job="shop", instance="a", key="order:<id>"}'
        values: 0x60
    promql_expr_test:
      - expr: *fired
        eval_time: 1h
        exp_samples: [{ labels: '{alertname="LockBusy"}', value: 1 }]

  - name: The first loss creates its counter at 1
    interval: 1m
    input_series:
      - series: 'distributed_lock_calls_total{job="shop", instance="a", key="order:<id>", outcome="released"}'
        values: 0+600x60
      - series: 'distributed_lock_calls_total{job="shop", instance="a", key="order:<id>", outcome="lost"}'
        values: _x20 1x40
    alert_rule_test:
      - { eval_time: 19m, alertname: LockLost, exp_alerts: [] }
      - eval_time: 20m
        alertname: LockLost
        exp_alerts: &LockLost
          - exp_labels: { job: shop, key: "order:<id>", severity: critical }
            exp_annotations:
              summary: A call lost its lock on order:<id> before its body ended.
              runbook: docs/runbook.md#a-lock-was-lost
      - eval_time: 24m
        alertname: LockLost
        exp_alerts: *LockLost
      - { eval_time: 27m, alertname: LockLost, exp_alerts: [] }
    promql_expr_test:
      - expr: *fired
        eval_time: 1h
        exp_samples: [{ labels: '{alertname="LockLost"}', value: 1 }]

  - name: A second loss raises the counter
    interval: 1m
    input_series:
      - series: 'distributed_lock_calls_total{job="shop", instance="a", key="order:<id>", outcome="released"}'
        values: 0+600x60
      - series: 'distributed_lock_calls_total{job="shop", instance="a", key="order:<id>", outcome="lost"}'
        values: 1x29 2x30
    alert_rule_test:
      - { eval_time: 29m, alertname: LockLost, exp_alerts: [] }
      - eval_time: 30m
        alertname: LockLost
        exp_alerts: *LockLost
      - { eval_time: 37m, alertname: LockLost, exp_alerts: [] }
    promql_expr_test:
      - expr: *fired
        eval_time: 1h
        exp_samples: [{ labels: '{alertname="LockLost"}', value: 1 }]

  - name: A loss after a restart brings the counter back at its old value
    interval: 1m
    input_series:
      - series: 'up{job="shop", instance="a"}'
        values: 1x60
      - series: 'distributed_lock_calls_total{job="shop", instance="a", key="order:<id>", outcome="lost"}'
        values: 1x19 stale _x9 1x30
    alert_rule_test:
      - { eval_time: 22m, alertname: LockLost, exp_alerts: [] }
      - { eval_time: 29m, alertname: LockLost, exp_alerts: [] }
      - eval_time: 30m
        alertname: LockLost
        exp_alerts: *LockLost
      - { eval_time: 37m, alertname: LockLost, exp_alerts: [] }
    promql_expr_test:
      - expr: *fired
        eval_time: 1h
        exp_samples: [{ labels: '{alertname="LockLost"}', value: 1 }]

  - name: A process ends just after its loss
    interval: 1m
    input_series:
      - series: 'distributed_lock_calls_total{job="shop", instance="a", key="order:<id>", outcome="lost"}'
        values: _x20 1 stale
    alert_rule_test:
      - eval_time: 23m
        alertname: LockLost
        exp_alerts: *LockLost
      - { eval_time: 27m, alertname: LockLost, exp_alerts: [] }
    promql_expr_test:
      - expr: *fired
        eval_time: 1h
        exp_samples: [{ labels: '{alertname="LockLost"}', value: 1 }]

  # The loss itself fires at the start, so this case leaves out the first ten minutes.
  - name: Failed scrapes do not bring an old loss back
    interval: 1m
    input_series:
      - series: 'up{job="shop", instance="a"}'
        values: 1x19 0x9 1x30
      - series: 'distributed_lock_calls_total{job="shop", instance="a", key="order:<id>", outcome="lost"}'
        values: 1x19 stale _x9 1x30
    promql_expr_test:
      - expr: group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[50m]))
        eval_time: 1h
        exp_samples: []

  - name: Callers wait with no limit behind a holder that hangs, while another template works
    interval: 1m
    input_series:
      - series: 'distributed_lock_calls_total{job="shop", instance="a", key="order:<id>", outcome="released"}'
        values: 0+600x10 6000x29 6600+600x19
      - series: 'distributed_lock_waiting{job="shop", instance="a", key="order:<id>"}'
        values: 0x10 2x29 0x19
      - series: 'distributed_lock_held{job="shop", instance="a", key="order:<id>"}'
        values: 1x60
      - series: 'distributed_lock_calls_total{job="shop", instance="a", key="user:<id>", outcome="released"}'
        values: 0+600x60
    alert_rule_test:
      - { eval_time: 17m, alertname: LockStuck, exp_alerts: [] }
      - eval_time: 22m
        alertname: LockStuck
        exp_alerts: &LockStuck
          - exp_labels: { job: shop, key: "order:<id>", severity: critical }
            exp_annotations:
              summary: Callers wait for order:<id>, and none gets the lock.
              runbook: docs/runbook.md#a-deadlock
      - { eval_time: 42m, alertname: LockStuck, exp_alerts: [] }
    promql_expr_test:
      - expr: *fired
        eval_time: 1h
        exp_samples: [{ labels: '{alertname="LockStuck"}', value: 1 }]

  - name: The first calls of a process deadlock, so no counter exists
    interval: 1m
    input_series:
      - series: 'distributed_lock_waiting{job="shop", instance="a", key="order:<id>"}'
        values: 1x60
      - series: 'distributed_lock_held{job="shop", instance="a", key="order:<id>"}'
        values: 1x60
    alert_rule_test:
      - { eval_time: 4m, alertname: LockStuck, exp_alerts: [] }
      - eval_time: 6m
        alertname: LockStuck
        exp_alerts: *LockStuck
    promql_expr_test:
      - expr: *fired
        eval_time: 1h
        exp_samples: [{ labels: '{alertname="LockStuck"}', value: 1 }]

  - name: Callers time out behind a holder that hangs, and some scrapes see none waiting
    interval: 1m
    input_series:
      - series: 'distributed_lock_calls_total{job="shop", instance="a", key="order:<id>", outcome="released"}'
        values: 0+600x10 6000x49
      - series: 'distributed_lock_calls_total{job="shop", instance="a", key="order:<id>", outcome="busy"}'
        values: _x11 600+600x49
      - series: 'distributed_lock_waiting{job="shop", instance="a", key="order:<id>"}'
        values: 0x10 5x2 0 5x2 0 5x2 0 5x2 0 5x2 0 5x2 0 5x2 0 5x2 0 5x2 0 5x2 0 5x2 0 5x2 0 5x1
    alert_rule_test:
      - eval_time: 25m
        alertname: LockStuck
        exp_alerts: *LockStuck
      - eval_time: 42m
        alertname: LockStuck
        exp_alerts: *LockStuck
    promql_expr_test:
      - expr: *fired
        eval_time: 1h
        exp_samples: [{ labels: '{alertname="LockStuck"}', value: 1 }]

  - name: The store is down, and callers wait for it until they fail
    interval: 1m
    input_series:
      - series: 'distributed_lock_calls_total{job="shop", instance="a", key="order:<id>", outcome="released"}'
        values: 0+600x10 6000x29 6600+600x19
      - series: 'distributed_lock_calls_total{job="shop", instance="a", key="order:<id>", outcome="unavailable"}'
        values: _x11 600+600x29 18000x19
      - series: 'distributed_lock_waiting{job="shop", instance="a", key="order:<id>"}'
        values: 0x10 50x29 0x19
    alert_rule_test:
      - { eval_time: 10m, alertname: LockStoreDown, exp_alerts: [] }
      - eval_time: 14m
        alertname: LockStoreDown
        exp_alerts: &LockStoreDown
          - exp_labels: { job: shop, severity: critical }
            exp_annotations:
              summary: Lock calls of shop fail because the store is unavailable.
              runbook: docs/runbook.md#the-store-is-down
      - eval_time: 40m
        alertname: LockStoreDown
        exp_alerts: *LockStoreDown
      - { eval_time: 48m, alertname: LockStoreDown, exp_alerts: [] }
    promql_expr_test:
      - expr: *fired
        eval_time: 1h
        exp_samples: [{ labels: '{alertname="LockStoreDown"}', value: 1 }]

  - name: The only call of a quiet process finds the store down
    interval: 1m
    input_series:
      - series: 'distributed_lock_calls_total{job="shop", instance="a", key="order:<id>", outcome="unavailable"}'
        values: _x20 1x40
    alert_rule_test:
      - eval_time: 22m
        alertname: LockStoreDown
        exp_alerts: *LockStoreDown
      - { eval_time: 27m, alertname: LockStoreDown, exp_alerts: [] }
    promql_expr_test:
      - expr: *fired
        eval_time: 1h
        exp_samples: [{ labels: '{alertname="LockStoreDown"}', value: 1 }]
