# Alert rules for Prometheus. List this file under rule_files, and scrape the admin port as the job "spillway".
# docs/monitoring.md says what to do about each.

groups:
  - name: spillway-broker
    rules:
      - alert: SpillwayDown
        expr: up{job="spillway"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer, or is still recovering"
      - alert: SpillwayDiskFull
        expr: spillway_disk_full == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} holds up all producers for want of disk space"
      - alert: SpillwayDiskFillingUp
        expr: predict_linear(spillway_disk_free_bytes[1h], 4 * 3600) < spillway_disk_min_free_bytes
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} reaches min-disk-free within four hours at this rate"
      - alert: SpillwaySlowSyncs
        expr: histogram_quantile(0.99, rate(spillway_journal_sync_duration_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One in a hundred syncs on {{ $labels.instance }} takes over {{ $value | humanizeDuration }}"
      - alert: SpillwayReloadFailed
        expr: spillway_alarms{kind="reload-failed"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} could not reload its file, and may not start with it"
      - alert: SpillwayHiddenSettings
        expr: spillway_config_hidden_settings > 0
        for: 1d
        labels: { severity: info }
        annotations:
          summary: "The API overrides {{ $value }} values in the file of {{ $labels.instance }}"

  - name: spillway-cluster
    rules:
      - alert: SpillwayNoLeader
        expr: spillway_cluster_has_leader == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} knows of no leader, so it confirms and delivers nothing"
      - alert: SpillwayNodeDown
        expr: spillway_cluster_node_up == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The leader {{ $labels.instance }} does not hear node {{ $labels.node }}"
      # An entry is one batch, and a node that keeps up lacks only the few that are on their way.
      - alert: SpillwayNodeBehind
        expr: spillway_cluster_node_lag_entries > 1000 and spillway_cluster_node_up == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Node {{ $labels.node }} lacks {{ $value | humanize }} entries of the leader's log"

  - name: spillway-messages
    rules:
      - alert: SpillwayProducersBlocked
        expr: rate(spillway_address_blocked_seconds_total[5m]) > 0.5
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Producers to {{ $labels.address }} wait {{ $value | humanizePercentage }} of the time"
      - alert: SpillwayDropping
        expr: increase(spillway_address_dropped_total[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.address }} is full and drops messages"
      - alert: SpillwayRefusing
        expr: increase(spillway_address_rejected_total[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.address }} is full and refuses messages"
      - alert: SpillwayDamage
        expr: spillway_address_damaged == 1
        labels: { severity: critical }
        annotations:
          summary: "A page file of {{ $labels.address }} cannot be read"
      # By age and not by depth, which stays low when a quiet queue's consumer hangs.
      - alert: SpillwayOldMessage
        expr: spillway_queue_oldest_message_age_seconds{queue!~"DLQ\\..*"} > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A message has waited in {{ $labels.queue }} for {{ $value | humanizeDuration }}"
      - alert: SpillwayDeadLetters
        expr: increase(spillway_queue_dead_lettered_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Consumers of {{ $labels.queue }} have given up on messages"
      - alert: SpillwayBridgeBehind
        expr: spillway_bridge_lag_seconds > 300
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The bridge {{ $labels.bridge }} is {{ $value | humanizeDuration }} behind"
