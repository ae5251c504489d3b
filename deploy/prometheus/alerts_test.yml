# Run with: promtool test rules alerts_test.yml
#
# In each test "bad" must fire, and the others come close and must not.
rule_files: [alerts.yml]
evaluation_interval: 1m
group_eval_order: [heatsink-records, heatsink]

tests:
  - name: HeatsinkDown
    interval: 1m
    input_series:
      - {series: 'up{instance="bad", job="heatsink-shop"}', values: 0x10}
      - {series: 'up{instance="bad", job="pods"}', values: 1 0x10}
      - {series: 'heatsink_clients{instance="bad", job="pods"}', values: 3 stale}
      - {series: 'up{instance="other", job="pods"}', values: 1 0x10}
      - {series: 'up{instance="blip", job="heatsink-shop"}', values: 1x9 0}
    alert_rule_test:
      - alertname: HeatsinkDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, job: heatsink-shop}
            exp_annotations: {summary: "bad does not answer, so its clients may have no Redis."}
          - exp_labels: {severity: critical, instance: bad, job: pods}
            exp_annotations: {summary: "bad does not answer, so its clients may have no Redis."}

  - name: HeatsinkRedisUnreachable
    interval: 1m
    input_series:
      - {series: 'heatsink_upstream_up{instance="bad"}', values: 1 0x5}
      - {series: 'heatsink_upstream_up{instance="blip"}', values: 1x4 0}
    alert_rule_test:
      - alertname: HeatsinkRedisUnreachable
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: "Redis takes no commands from bad."}

  - name: HeatsinkRefusingClients
    interval: 1m
    input_series:
      - {series: 'heatsink_connections_refused_total{instance="bad", reason="max_clients"}', values: 0+5x30}
      - {series: 'heatsink_connections_refused_total{instance="once", reason="max_clients"}', values: 0 5x30}
      - {series: 'heatsink_connections_refused_total{instance="outage", reason="upstream_down"}', values: 0+5x30}
    alert_rule_test:
      - {alertname: HeatsinkRefusingClients, eval_time: 2m}
      - alertname: HeatsinkRefusingClients
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, reason: max_clients}
            exp_annotations: {summary: "bad turns clients away: max_clients."}

  - name: HeatsinkIncrementsDropped
    interval: 1m
    input_series:
      - {series: 'heatsink_split_sums_dropped_total{instance="bad"}', values: 0x15 1x15}
      - {series: 'heatsink_split_sums_dropped_total{instance="long-ago"}', values: 0 1x30}
    alert_rule_test:
      - alertname: HeatsinkIncrementsDropped
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: "bad dropped increments of a split key that was overwritten in Redis."}

  - name: HeatsinkStockGivenUp
    interval: 1m
    input_series:
      - {series: 'heatsink_stock_units_given_up_total{instance="bad"}', values: 0x15 40x15}
      - {series: 'heatsink_stock_units_given_up_total{instance="long-ago"}', values: 0 40x30}
    alert_rule_test:
      - alertname: HeatsinkStockGivenUp
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "bad took units off a stock, so that none is sold twice."}

  - name: HeatsinkPrimaryDown
    interval: 1m
    input_series:
      - {series: 'heatsink_node_up{instance="bad", node="a"}', values: 0x5}
      - {series: 'heatsink_node_up{instance="bad", node="b"}', values: 1x5}
      - {series: 'heatsink_upstream_up{instance="bad"}', values: 1x5}
      - {series: 'heatsink_node_up{instance="cut-off", node="a"}', values: 0x5}
      - {series: 'heatsink_upstream_up{instance="cut-off"}', values: 0x5}
    alert_rule_test:
      - alertname: HeatsinkPrimaryDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, node: a}
            exp_annotations: {summary: "a takes no commands from bad, though other primaries do."}

  - name: HeatsinkServingStale
    interval: 1m
    input_series:
      - {series: 'heatsink_outage_replies_total{instance="bad", reply="stale"}', values: 0+5x30}
      - {series: 'heatsink_outage_replies_total{instance="once", reply="stale"}', values: 0 5x30}
      - {series: 'heatsink_outage_replies_total{instance="errors", reply="error"}', values: 0+5x30}
    alert_rule_test:
      - {alertname: HeatsinkServingStale, eval_time: 2m}
      - alertname: HeatsinkServingStale
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, reply: stale}
            exp_annotations: {summary: "bad gives old replies because a Redis node is down."}

  - name: HeatsinkLanesFailing
    interval: 1m
    input_series:
      - {series: 'heatsink_lane_failures_total{instance="bad"}', values: 0+5x30}
      - {series: 'heatsink_lane_failures_total{instance="once"}', values: 0 5x30}
      - {series: 'heatsink_lane_failures_total{instance="outage"}', values: 0+5x30}
      - {series: 'heatsink_upstream_up{instance="bad"}', values: 1x30}
      - {series: 'heatsink_upstream_up{instance="once"}', values: 1x30}
      - {series: 'heatsink_upstream_up{instance="outage"}', values: 0x30}
    alert_rule_test:
      - {alertname: HeatsinkLanesFailing, eval_time: 3m}
      - alertname: HeatsinkLanesFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "bad keeps losing its shared connections to Redis."}

  - name: HeatsinkNodeOverloaded
    interval: 1m
    input_series:
      - {series: 'heatsink_node_commands_total{job="skewed", node="bad"}', values: 0+240000x20}
      - {series: 'heatsink_node_slots{job="skewed", node="bad", role="primary"}', values: 1x20}
      - {series: 'heatsink_node_commands_total{job="skewed", node="b"}', values: 0+60000x20}
      - {series: 'heatsink_node_slots{job="skewed", node="b", role="primary"}', values: 1x20}
      - {series: 'heatsink_node_commands_total{job="skewed", node="c"}', values: 0+60000x20}
      - {series: 'heatsink_node_slots{job="skewed", node="c", role="primary"}', values: 1x20}
      - {series: 'heatsink_node_commands_total{job="even", node="a"}', values: 0+300000x20}
      - {series: 'heatsink_node_slots{job="even", node="a", role="primary"}', values: 1x20}
      - {series: 'heatsink_node_commands_total{job="even", node="b"}', values: 0+120000x20}
      - {series: 'heatsink_node_slots{job="even", node="b", role="primary"}', values: 1x20}
      - {series: 'heatsink_node_commands_total{job="single", node="a"}', values: 0+540000x20}
      - {series: 'heatsink_node_slots{job="single", node="a", role="primary"}', values: 1x20}
      - {series: 'heatsink_node_commands_total{job="single", node="b"}', values: 0+0x20}
      - {series: 'heatsink_node_slots{job="single", node="b", role="replica"}', values: 1x20}
      - {series: 'heatsink_node_commands_total{job="quiet", node="a"}', values: 0+54000x20}
      - {series: 'heatsink_node_slots{job="quiet", node="a", role="primary"}', values: 1x20}
      - {series: 'heatsink_node_commands_total{job="quiet", node="b"}', values: 0+0x20}
      - {series: 'heatsink_node_slots{job="quiet", node="b", role="primary"}', values: 1x20}
    alert_rule_test:
      - alertname: HeatsinkNodeOverloaded
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: skewed, node: bad}
            exp_annotations: {summary: "bad gets over three times the commands of the other primaries."}

  - name: HeatsinkHotKeyNotRelieved
    interval: 1m
    input_series:
      - {series: 'heatsink_unrelieved_key_ops{instance="a", job="bad"}', values: 6000x10}
      - {series: 'heatsink_unrelieved_key_ops{instance="a", job="bad-fleet"}', values: 3000x10}
      - {series: 'heatsink_unrelieved_key_ops{instance="b", job="bad-fleet"}', values: 3000x10}
      - {series: 'heatsink_unrelieved_key_ops{instance="a", job="busy"}', values: 4950x10}
      - {series: 'heatsink_unrelieved_key_ops{instance="b", job="busy"}', values: 99x10}
      - {series: 'heatsink_unrelieved_key_ops{instance="a", job="blip"}', values: 0x7 9000x3}
    alert_rule_test:
      - alertname: HeatsinkHotKeyNotRelieved
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: bad}
            exp_annotations: {summary: "Redis gets over 5,000 commands a second for a key that bad does not relieve."}
          - exp_labels: {severity: warning, job: bad-fleet}
            exp_annotations: {summary: "Redis gets over 5,000 commands a second for a key that bad-fleet does not relieve."}

  - name: HeatsinkDescriptorsLow
    interval: 1m
    input_series:
      - {series: 'process_open_fds{instance="bad"}', values: 900x10}
      - {series: 'process_max_fds{instance="bad"}', values: 1000x10}
      - {series: 'heatsink_clients{instance="bad"}', values: 300x10}
      - {series: 'process_open_fds{instance="fine"}', values: 700x10}
      - {series: 'process_max_fds{instance="fine"}', values: 1000x10}
      - {series: 'heatsink_clients{instance="fine"}', values: 300x10}
      - {series: 'process_open_fds{instance="other"}', values: 900x10}
      - {series: 'process_max_fds{instance="other"}', values: 1000x10}
    alert_rule_test:
      - alertname: HeatsinkDescriptorsLow
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "bad has used over 80% of its file descriptors."}

  - name: HeatsinkSlowClients
    interval: 1m
    input_series:
      - {series: 'heatsink_slow_clients_disconnected_total{instance="bad"}', values: 0x15 1x15}
      - {series: 'heatsink_slow_clients_disconnected_total{instance="long-ago"}', values: 0 1x30}
    alert_rule_test:
      - alertname: HeatsinkSlowClients
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "bad disconnected a client that did not read its replies."}

  - name: HeatsinkCacheTooSmall
    interval: 1m
    input_series:
      - {series: 'heatsink_cache_evictions_total{instance="bad"}', values: 0+20x20}
      - {series: 'heatsink_fills_total{instance="bad"}', values: 0+100x20}
      - {series: 'heatsink_cache_evictions_total{instance="fine"}', values: 0+5x20}
      - {series: 'heatsink_fills_total{instance="fine"}', values: 0+100x20}
    alert_rule_test:
      - alertname: HeatsinkCacheTooSmall
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "bad evicts over a tenth of what it caches."}

  - name: HeatsinkDetectorFull
    interval: 1m
    input_series:
      - {series: 'heatsink_detector_overflows_total{instance="bad"}', values: 0+5x30}
      - {series: 'heatsink_detector_overflows_total{instance="once"}', values: 0 5x30}
    alert_rule_test:
      - {alertname: HeatsinkDetectorFull, eval_time: 3m}
      - alertname: HeatsinkDetectorFull
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "bad has more hot keys than it can follow."}

  - name: HeatsinkScopesFull
    interval: 1m
    input_series:
      - {series: 'heatsink_scope_overflows_total{instance="bad"}', values: 0+5x30}
      - {series: 'heatsink_scope_overflows_total{instance="once"}', values: 0 5x30}
    alert_rule_test:
      - {alertname: HeatsinkScopesFull, eval_time: 3m}
      - alertname: HeatsinkScopesFull
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "bad has clients that get no cache and no merging."}

  - name: HeatsinkReloadFailed
    interval: 1m
    input_series:
      - {series: 'heatsink_rule_reloads_total{instance="bad", result="failed"}', values: 0x15 1x15}
      - {series: 'heatsink_rule_reloads_total{instance="long-ago", result="failed"}', values: 0 1x30}
      - {series: 'heatsink_rule_reloads_total{instance="fine", result="ok"}', values: 0+1x30}
    alert_rule_test:
      - alertname: HeatsinkReloadFailed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, result: failed}
            exp_annotations: {summary: "bad refused a reload and kept its old rules."}

  - name: HeatsinkStateErrors
    interval: 1m
    input_series:
      - {series: 'heatsink_state_errors_total{instance="bad"}', values: 0+5x30}
      - {series: 'heatsink_state_errors_total{instance="once"}', values: 0 5x30}
    alert_rule_test:
      - {alertname: HeatsinkStateErrors, eval_time: 3m}
      - alertname: HeatsinkStateErrors
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "bad cannot save its state."}

  - name: HeatsinkFleetLost
    interval: 1m
    input_series:
      - {series: 'heatsink_fleet_up{instance="bad"}', values: 0x10}
      - {series: 'heatsink_fleet_errors_total{instance="bad"}', values: 0+5x10}
      - {series: 'heatsink_upstream_up{instance="bad"}', values: 1x10}
      - {series: 'heatsink_fleet_up{instance="alone"}', values: 0x10}
      - {series: 'heatsink_fleet_errors_total{instance="alone"}', values: 0x10}
      - {series: 'heatsink_upstream_up{instance="alone"}', values: 1x10}
      - {series: 'heatsink_fleet_up{instance="back"}', values: 1x10}
      - {series: 'heatsink_fleet_errors_total{instance="back"}', values: 5x10}
      - {series: 'heatsink_upstream_up{instance="back"}', values: 1x10}
      - {series: 'heatsink_fleet_up{instance="outage"}', values: 0x10}
      - {series: 'heatsink_fleet_errors_total{instance="outage"}', values: 0+5x10}
      - {series: 'heatsink_upstream_up{instance="outage"}', values: 0x10}
    alert_rule_test:
      - alertname: HeatsinkFleetLost
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "bad is out of touch with its fleet."}

  - name: HeatsinkThrottling
    interval: 1m
    input_series:
      - {series: 'heatsink_throttled_commands_total{instance="bad"}', values: 0+5x30}
      - {series: 'heatsink_throttled_commands_total{instance="once"}', values: 0 5x30}
    alert_rule_test:
      - {alertname: HeatsinkThrottling, eval_time: 2m}
      - alertname: HeatsinkThrottling
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "bad refuses commands over a rate_limit."}

  - name: HeatsinkLeasesTooShort
    interval: 1m
    input_series:
      - {series: 'heatsink_lease_waits_total{instance="bad", result="nil"}', values: 0+30x20}
      - {series: 'heatsink_lease_waits_total{instance="bad", result="value"}', values: 0+10x20}
      - {series: 'heatsink_lease_waits_total{instance="fine", result="nil"}', values: 0+10x20}
      - {series: 'heatsink_lease_waits_total{instance="fine", result="value"}', values: 0+30x20}
    alert_rule_test:
      - alertname: HeatsinkLeasesTooShort
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "At bad, most reads that wait for a rebuild get nil after all."}

  - name: HeatsinkStampedeRulesIdle
    interval: 1m
    input_series:
      - {series: 'heatsink_stampede_fallbacks_total{instance="bad", reason="error"}', values: 0+5x30}
      - {series: 'heatsink_stampede_fallbacks_total{instance="once", reason="error"}', values: 0 5x30}
    alert_rule_test:
      - {alertname: HeatsinkStampedeRulesIdle, eval_time: 3m}
      - alertname: HeatsinkStampedeRulesIdle
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, reason: error}
            exp_annotations: {summary: "At bad, stampede rules stand aside: error."}

  - name: HeatsinkOriginDown
    interval: 1m
    input_series:
      - {series: 'heatsink_origin_up{instance="bad", origin="shop"}', values: 0x10}
      - {series: 'heatsink_origin_up{instance="fine", origin="shop"}', values: 1x10}
    alert_rule_test:
      - alertname: HeatsinkOriginDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, origin: shop}
            exp_annotations: {summary: "bad cannot use the origin shop."}

  - name: HeatsinkPersistOverdue
    interval: 1m
    input_series:
      - {series: 'heatsink_persist_overdue_seconds{instance="bad"}', values: 0+60x10}
      - {series: 'heatsink_persist_overdue_seconds{instance="fine"}', values: 2x10}
    alert_rule_test:
      - alertname: HeatsinkPersistOverdue
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "Changed keys are not being written back, as seen by bad."}

  - name: HeatsinkPersistRowsRefused
    interval: 1m
    input_series:
      - {series: 'heatsink_persist_keys_total{instance="bad", result="retried"}', values: 0+1x30}
      - {series: 'heatsink_persist_keys_total{instance="fine", result="written"}', values: 0+9x30}
    alert_rule_test:
      - alertname: HeatsinkPersistRowsRefused
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, result: retried}
            exp_annotations: {summary: "The database keeps refusing rows from bad."}
