# Prometheus alert rules for linkd. Add this file to `rule_files` in prometheus.yml.
# docs/operations.md says what to do about each alert.

groups:
  - name: linkd
    rules:
      - alert: LinkdDown
        expr: up{job="linkd"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Prometheus cannot scrape linkd at {{ $labels.instance }}.

      - alert: LinkdPoolBusy
        expr: linkd_pool_active / linkd_pool_limit > 0.8
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} has been over 80% busy for a minute.

      - alert: LinkdQueueNearlyFull
        expr: linkd_pool_queued / (linkd_pool_max_queue > 0) > 0.9
        labels: {severity: warning}
        annotations:
          summary: The queue of pool {{ $labels.pool }} is over 90% full.

      - alert: LinkdRejecting
        expr: rate(linkd_pool_rejected_total[2m]) / rate(linkd_pool_submitted_total[2m]) > 0.01
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} rejects {{ $value | humanizePercentage }} of its requests.

      - alert: LinkdExpiring
        expr: rate(linkd_pool_expired_total[2m]) / rate(linkd_pool_submitted_total[2m]) > 0.01
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: In pool {{ $labels.pool }}, {{ $value | humanizePercentage }} of requests get a 504.

      - alert: LinkdUpstreamFailing
        expr: rate(linkd_pool_failed_total[2m]) / rate(linkd_pool_submitted_total[2m]) > 0.05
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The upstream fails {{ $value | humanizePercentage }} of pool {{ $labels.pool }}'s requests.

      - alert: LinkdNoHealthyServer
        expr: linkd_upstream_healthy_servers == 0 unless linkd_upstream_removed == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Upstream {{ $labels.upstream }} has no healthy server.

      - alert: LinkdDiscoveryFailing
        expr: linkd_upstream_discovery_failing == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The servers of upstream {{ $labels.upstream }} may be out of date.

      - alert: LinkdLoopStalled
        expr: increase(linkd_loop_stalls_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.kind }} loop {{ $labels.name }} has stalled in the last five minutes.

      - alert: LinkdReloadFailed
        expr: linkd_reload_last_failed == 1
        labels: {severity: warning}
        annotations:
          summary: linkd refused its new configuration, and still runs the old one.

      - alert: LinkdUpgradeFailed
        expr: linkd_upgrades_failed_total > 0
        labels: {severity: warning}
        annotations:
          summary: The new linkd would not start, so the old one still runs.

      - alert: LinkdDependencyFailing
        expr: linkd_dependency_failing > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.dependency }} has given no valid answer for two minutes."

      - alert: LinkdPoolsFromFailing
        expr: linkd_pools_from_last_failed == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: pools_from has given no valid settings for ten minutes.

      - alert: LinkdConnectionsNearlyFull
        expr: |
          (linkd_client_connections_open - linkd_client_connections_idle)
            / linkd_client_connections_max > 0.9
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Over 90% of the client connections that linkd allows are busy.

      - alert: LinkdCertificateExpiring
        expr: linkd_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: The certificate {{ $labels.file }} has under 14 days left.

      - alert: LinkdAcmeFailing
        expr: linkd_acme_failing == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: No new certificate could be got for {{ $labels.host }} in half an hour.

      - alert: LinkdAcmeNoCertificate
        expr: linkd_acme_expiry_timestamp_seconds < time()
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.host }} has no valid certificate."

      - alert: LinkdLosingLogLines
        expr: increase(linkd_access_log_dropped_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The access log is losing lines.
