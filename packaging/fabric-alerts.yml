# Alerts on the metrics of `madstack counters`. Name this file under rule_files in prometheus.yml.
# A fault of a link raises one alert at each of its ends.
groups:
  - name: madstack-fabric
    rules:
      - alert: InfinibandCableLost
        expr: madstack_port_info and on (instance, node_guid, port) madstack_port_cable_lost == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: >-
            Port {{ $labels.port }} of {{ or $labels.name $labels.description }} has lost its link to
            port {{ $labels.former_peer_port }} of
            {{ or $labels.former_peer_name $labels.former_peer_description }}.

      - alert: InfinibandLinkDegraded
        expr: madstack_port_info and on (instance, node_guid, port) madstack_port_degraded == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: >-
            The link from port {{ $labels.port }} of {{ or $labels.name $labels.description }} to
            port {{ $labels.peer_port }} of {{ or $labels.peer_name $labels.peer_description }}
            is narrower or slower than it could be.

      - alert: InfinibandPortNotActive
        expr: madstack_port_info and on (instance, node_guid, port) (madstack_port_state > 1 < 4)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            Port {{ $labels.port }} of {{ or $labels.name $labels.description }} has a link, but no
            subnet manager has made it active.

      # 120 symbol errors in an hour are a bit error rate of 1e-12 at QDR. A reboot downs a link twice.
      - alert: InfinibandLinkErrors
        expr: >-
          madstack_port_info and on (instance, node_guid, port) (
            increase(madstack_port_symbol_error_total[1h]) > 120
            or increase(madstack_port_rcv_errors_total[1h]) > 120
            or increase(madstack_port_link_downed_total[1h]) > 5
          )
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: >-
            Port {{ $labels.port }} of {{ or $labels.name $labels.description }} counts many errors,
            or its link keeps going down.

      - alert: InfinibandPortUnread
        expr: >-
          madstack_port_info and on (instance, node_guid, port) madstack_port_complete == 0
          unless on (instance, node_guid, port) madstack_port_cable_lost
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            Port {{ $labels.port }} of {{ or $labels.name $labels.description }} does not give its
            counters.

      - alert: InfinibandSweepStale
        expr: >-
          madstack_sweep_age_seconds
          > 3 * (madstack_sweep_interval_seconds + madstack_sweep_duration_seconds)
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The exporter at {{ $labels.instance }} cannot sweep its fabric. Its log says why.
