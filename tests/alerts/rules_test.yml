# For `promtool test rules`. Each alert is quiet just short of its condition, and then fires.

rule_files: [../../conf/alerts.yml]
evaluation_interval: 15s

tests:
  - interval: 15s
    input_series:
      - {series: 'up{job="linkd", instance="a"}', values: 1 0x10}
      - {series: 'up{job="other", instance="b"}', values: 0x11}
    alert_rule_test:
      - {alertname: LinkdDown, eval_time: 1m, exp_alerts: []}
      - alertname: LinkdDown
        eval_time: 1m15s
        exp_alerts:
          - exp_labels: {severity: critical, job: linkd, instance: a}
            exp_annotations:
              summary: Prometheus cannot scrape linkd at a.

  - interval: 15s
    input_series:
      - {series: 'linkd_pool_active{pool="hot"}', values: 9x10}
      - {series: 'linkd_pool_limit{pool="hot"}', values: 10x10}
      - {series: 'linkd_pool_active{pool="edge"}', values: 8x10}
      - {series: 'linkd_pool_limit{pool="edge"}', values: 10x10}
      - {series: 'linkd_pool_active{pool="dips"}', values: 10 10 2 10x7}
      - {series: 'linkd_pool_limit{pool="dips"}', values: 10x10}
    alert_rule_test:
      - {alertname: LinkdPoolBusy, eval_time: 45s, exp_alerts: []}
      - alertname: LinkdPoolBusy
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, pool: hot}
            exp_annotations:
              summary: Pool hot has been over 80% busy for a minute.

  - interval: 15s
    input_series:
      - {series: 'linkd_pool_queued{pool="app"}', values: 90 91}
      - {series: 'linkd_pool_max_queue{pool="app"}', values: 100 100}
      - {series: 'linkd_pool_queued{pool="queueless"}', values: 3 3}
      - {series: 'linkd_pool_max_queue{pool="queueless"}', values: 0 0}
    alert_rule_test:
      - {alertname: LinkdQueueNearlyFull, eval_time: 0s, exp_alerts: []}
      - alertname: LinkdQueueNearlyFull
        eval_time: 15s
        exp_alerts:
          - exp_labels: {severity: warning, pool: app}
            exp_annotations:
              summary: The queue of pool app is over 90% full.

  - interval: 15s
    input_series:
      - {series: 'linkd_pool_rejected_total{pool="app"}', values: 0+25x20}
      - {series: 'linkd_pool_submitted_total{pool="app"}', values: 0+100x20}
      - {series: 'linkd_pool_rejected_total{pool="fine"}', values: 0+1x20}
      - {series: 'linkd_pool_submitted_total{pool="fine"}', values: 0+200x20}
      - {series: 'linkd_pool_rejected_total{pool="idle"}', values: 7x20}
      - {series: 'linkd_pool_submitted_total{pool="idle"}', values: 7x20}
    alert_rule_test:
      - {alertname: LinkdRejecting, eval_time: 2m, exp_alerts: []}
      - alertname: LinkdRejecting
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, pool: app}
            exp_annotations:
              summary: Pool app rejects 25% of its requests.

  - interval: 15s
    input_series:
      - {series: 'linkd_pool_expired_total{pool="app"}', values: 0+25x20}
      - {series: 'linkd_pool_submitted_total{pool="app"}', values: 0+100x20}
      - {series: 'linkd_pool_expired_total{pool="fine"}', values: 0+1x20}
      - {series: 'linkd_pool_submitted_total{pool="fine"}', values: 0+200x20}
      - {series: 'linkd_pool_expired_total{pool="idle"}', values: 7x20}
      - {series: 'linkd_pool_submitted_total{pool="idle"}', values: 7x20}
    alert_rule_test:
      - {alertname: LinkdExpiring, eval_time: 2m, exp_alerts: []}
      - alertname: LinkdExpiring
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, pool: app}
            exp_annotations:
              summary: In pool app, 25% of requests get a 504.

  - interval: 15s
    input_series:
      - {series: 'linkd_pool_failed_total{pool="app"}', values: 0+25x20}
      - {series: 'linkd_pool_submitted_total{pool="app"}', values: 0+100x20}
      - {series: 'linkd_pool_failed_total{pool="fine"}', values: 0+1x20}
      - {series: 'linkd_pool_submitted_total{pool="fine"}', values: 0+200x20}
      - {series: 'linkd_pool_failed_total{pool="idle"}', values: 7x20}
      - {series: 'linkd_pool_submitted_total{pool="idle"}', values: 7x20}
    alert_rule_test:
      - {alertname: LinkdUpstreamFailing, eval_time: 2m, exp_alerts: []}
      - alertname: LinkdUpstreamFailing
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, pool: app}
            exp_annotations:
              summary: The upstream fails 25% of pool app's requests.

  - interval: 15s
    input_series:
      - {series: 'linkd_upstream_healthy_servers{upstream="app"}', values: 2 0x10}
      - {series: 'linkd_upstream_healthy_servers{upstream="last"}', values: 2 1x10}
      - {series: 'linkd_upstream_healthy_servers{upstream="old"}', values: 0x11}
      - {series: 'linkd_upstream_removed{upstream="old"}', values: 1x11}
    alert_rule_test:
      - {alertname: LinkdNoHealthyServer, eval_time: 1m, exp_alerts: []}
      - alertname: LinkdNoHealthyServer
        eval_time: 1m15s
        exp_alerts:
          - exp_labels: {severity: critical, upstream: app}
            exp_annotations:
              summary: Upstream app has no healthy server.

  - interval: 15s
    input_series:
      - {series: 'linkd_upstream_discovery_failing{upstream="app"}', values: 0 1x10}
      - {series: 'linkd_upstream_discovery_failing{upstream="blip"}', values: 0 1 1 0x8}
    alert_rule_test:
      - {alertname: LinkdDiscoveryFailing, eval_time: 2m, exp_alerts: []}
      - alertname: LinkdDiscoveryFailing
        eval_time: 2m15s
        exp_alerts:
          - exp_labels: {severity: warning, upstream: app}
            exp_annotations:
              summary: The servers of upstream app may be out of date.

  - interval: 15s
    input_series:
      - {series: 'linkd_loop_stalls_total{kind="client", name="loop-1"}', values: 4 4 4 5x30}
    alert_rule_test:
      - {alertname: LinkdLoopStalled, eval_time: 30s, exp_alerts: []}
      - alertname: LinkdLoopStalled
        eval_time: 45s
        exp_alerts:
          - exp_labels: {severity: warning, kind: client, name: loop-1}
            exp_annotations:
              summary: The client loop loop-1 has stalled in the last five minutes.
      - {alertname: LinkdLoopStalled, eval_time: 7m, exp_alerts: []}

  - interval: 15s
    input_series:
      - {series: 'linkd_reload_last_failed', values: 0 1 0}
    alert_rule_test:
      - {alertname: LinkdReloadFailed, eval_time: 0s, exp_alerts: []}
      - alertname: LinkdReloadFailed
        eval_time: 15s
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: linkd refused its new configuration, and still runs the old one.
      - {alertname: LinkdReloadFailed, eval_time: 30s, exp_alerts: []}

  - interval: 15s
    input_series:
      - {series: 'linkd_upgrades_failed_total', values: 0 1}
    alert_rule_test:
      - {alertname: LinkdUpgradeFailed, eval_time: 0s, exp_alerts: []}
      - alertname: LinkdUpgradeFailed
        eval_time: 15s
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The new linkd would not start, so the old one still runs.

  - interval: 15s
    input_series:
      - {series: 'linkd_dependency_failing{dependency="jwks"}', values: 1x12}
    alert_rule_test:
      - {alertname: LinkdDependencyFailing, eval_time: 1m, exp_alerts: []}
      - alertname: LinkdDependencyFailing
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, dependency: jwks}
            exp_annotations:
              summary: jwks has given no valid answer for two minutes.

  - interval: 15s
    input_series:
      - {series: 'linkd_pools_from_last_failed', values: 1x45}
    alert_rule_test:
      - {alertname: LinkdPoolsFromFailing, eval_time: 9m, exp_alerts: []}
      - alertname: LinkdPoolsFromFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: pools_from has given no valid settings for ten minutes.

  - interval: 15s
    input_series:
      - {series: 'linkd_client_connections_open', values: 100x12}
      - {series: 'linkd_client_connections_idle', values: 50x5 2x6}
      - {series: 'linkd_client_connections_max', values: 100x12}
    alert_rule_test:
      - {alertname: LinkdConnectionsNearlyFull, eval_time: 1m15s, exp_alerts: []}
      - alertname: LinkdConnectionsNearlyFull
        eval_time: 2m30s
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Over 90% of the client connections that linkd allows are busy.

  - interval: 15s
    input_series:
      - {series: 'linkd_certificate_expiry_timestamp_seconds{file="site.pem"}', values: 1209630x10}
    alert_rule_test:
      - {alertname: LinkdCertificateExpiring, eval_time: 15s, exp_alerts: []}
      - alertname: LinkdCertificateExpiring
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, file: site.pem}
            exp_annotations:
              summary: The certificate site.pem has under 14 days left.

  - interval: 1m
    input_series:
      - {series: 'linkd_acme_failing{host="a.test"}', values: 1x31}
      - {series: 'linkd_acme_expiry_timestamp_seconds{host="a.test"}', values: 600x31}
    alert_rule_test:
      - {alertname: LinkdAcmeFailing, eval_time: 29m, exp_alerts: []}
      - alertname: LinkdAcmeFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, host: a.test}
            exp_annotations:
              summary: No new certificate could be got for a.test in half an hour.
      - {alertname: LinkdAcmeNoCertificate, eval_time: 14m, exp_alerts: []}
      - alertname: LinkdAcmeNoCertificate
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, host: a.test}
            exp_annotations:
              summary: a.test has no valid certificate.

  - interval: 15s
    input_series:
      - {series: 'linkd_access_log_dropped_total', values: 0 0 9x30}
    alert_rule_test:
      - {alertname: LinkdLosingLogLines, eval_time: 15s, exp_alerts: []}
      - alertname: LinkdLosingLogLines
        eval_time: 30s
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The access log is losing lines.
      - {alertname: LinkdLosingLogLines, eval_time: 7m, exp_alerts: []}
