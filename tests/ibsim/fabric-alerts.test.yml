# For `promtool test rules`. Ports 1 to 5 each have one fault, and port 6 is healthy.
rule_files: [../../packaging/fabric-alerts.yml]
tests:
  - interval: 1m
    input_series:
      - series: 'madstack_port_info{instance="i",node_guid="g",port="1",description="leaf",name="rack-7",former_peer_port="9",former_peer_description="host"}'
        values: 1x30
      - series: 'madstack_port_cable_lost{instance="i",node_guid="g",port="1"}'
        values: 1x30
      - series: 'madstack_port_complete{instance="i",node_guid="g",port="1"}'
        values: 0x30
      - series: 'madstack_port_state{instance="i",node_guid="g",port="1"}'
        values: 1x30
      - series: 'madstack_port_info{instance="i",node_guid="g",port="2",description="leaf",peer_port="4",peer_description="spine"}'
        values: 1x30
      - series: 'madstack_port_degraded{instance="i",node_guid="g",port="2"}'
        values: 1x30
      - series: 'madstack_port_info{instance="i",node_guid="g",port="3",description="leaf"}'
        values: 1x30
      - series: 'madstack_port_info{instance="i",node_guid="g",port="4",description="leaf"}'
        values: 1x30
      - series: 'madstack_port_info{instance="i",node_guid="g",port="5",description="leaf"}'
        values: 1x30
      - series: 'madstack_port_info{instance="i",node_guid="g",port="6",description="leaf"}'
        values: 1x30
      - series: 'madstack_port_state{instance="i",node_guid="g",port="3"}'
        values: 2x30
      - series: 'madstack_port_symbol_error_total{instance="i",node_guid="g",port="4"}'
        values: 0+10x30
      - series: 'madstack_port_complete{instance="i",node_guid="g",port="5"}'
        values: 0x30
      - series: 'madstack_port_state{instance="i",node_guid="g",port="6"}'
        values: 4x30
      - series: 'madstack_port_degraded{instance="i",node_guid="g",port="6"}'
        values: 0x30
      - series: 'madstack_port_complete{instance="i",node_guid="g",port="6"}'
        values: 1x30
      - series: 'madstack_port_symbol_error_total{instance="i",node_guid="g",port="6"}'
        values: 5000+1x30
      - series: 'madstack_port_link_downed_total{instance="i",node_guid="g",port="6"}'
        values: 0x10 2x19
      - series: 'madstack_sweep_age_seconds{instance="i"}'
        values: 20x20 80+60x9
      - series: 'madstack_sweep_interval_seconds{instance="i"}'
        values: 30x30
      - series: 'madstack_sweep_duration_seconds{instance="i"}'
        values: 2x30
    alert_rule_test:
      - alertname: InfinibandCableLost
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: i, node_guid: g, port: 1, description: leaf, name: rack-7, former_peer_port: 9, former_peer_description: host}
            exp_annotations:
              summary: Port 1 of rack-7 has lost its link to port 9 of host.
      - alertname: InfinibandLinkDegraded
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: i, node_guid: g, port: 2, description: leaf, peer_port: 4, peer_description: spine}
            exp_annotations:
              summary: The link from port 2 of leaf to port 4 of spine is narrower or slower than it could be.
      - alertname: InfinibandPortNotActive
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: i, node_guid: g, port: 3, description: leaf}
            exp_annotations:
              summary: Port 3 of leaf has a link, but no subnet manager has made it active.
      - alertname: InfinibandLinkErrors
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: i, node_guid: g, port: 4, description: leaf}
            exp_annotations:
              summary: Port 4 of leaf counts many errors, or its link keeps going down.
      - alertname: InfinibandPortUnread
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: i, node_guid: g, port: 5, description: leaf}
            exp_annotations:
              summary: Port 5 of leaf does not give its counters.
      - alertname: InfinibandSweepStale
        eval_time: 20m
      - alertname: InfinibandSweepStale
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, instance: i}
            exp_annotations:
              summary: The exporter at i cannot sweep its fabric. Its log says why.
