# Prometheus rules. They expect each cluster's nodes to be scraped under a job whose name starts with "shadowlog".
groups:
  - name: shadowlog
    rules:
      - alert: ShadowlogNotScraped
        expr: up{job=~"shadowlog.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} does not answer /metrics."}
      - alert: ShadowlogNodeDown
        expr: min by (job) (shadowlog_nodes_down) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Nodes that are down: {{ $value }}. 'shadowlog node list' names them."}
      - alert: ShadowlogShardWithoutLeader
        expr: min by (job) (shadowlog_shards_without_leader) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Shards that take no reads or writes: {{ $value }}. Start the nodes that are down."}
      - alert: ShadowlogUnderReplicated
        expr: min by (job) (shadowlog_shards_under_replicated) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Shards with a replica that is not in sync: {{ $value }}."}
      - alert: ShadowlogArchiveLate
        expr: max by (job) (shadowlog_archive_lag_seconds and shadowlog_shard_leader == 1) > 120
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Records have waited {{ $value | humanizeDuration }} for the bucket. Replicas and a restore lack them."}
      - alert: ShadowlogBucketFailing
        expr: sum by (job, bucket) (rate(shadowlog_bucket_failures_total[5m])) / sum by (job, bucket) (rate(shadowlog_bucket_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $value | humanizePercentage }} of the requests to the {{ $labels.bucket }} bucket fail. The nodes' logs have the cause."}
      - alert: ShadowlogBucketDamaged
        expr: shadowlog_damaged_extents > 0
        labels: {severity: critical}
        annotations: {summary: "The bucket has damage that cannot be repaired. 'shadowlog bucket verify' names the objects."}
      - alert: ShadowlogRestorePointOld
        expr: min by (job) (shadowlog_restore_point_age_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A restore would lose the transactions of the last {{ $value | humanizeDuration }}."}
      - alert: ShadowlogDiskFull
        expr: max by (job, instance) (shadowlog_log_disk_full) == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} refuses records, since its disk is down to its reserve. Free space, or mend the bucket."}
      - alert: ShadowlogDiskLow
        expr: shadowlog_disk_free_bytes < 3 * shadowlog_disk_reserve_bytes
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has {{ $value | humanize1024 }}B of disk left."}
      - alert: ShadowlogProduceSlow
        expr: histogram_quantile(0.99, sum by (job, le) (rate(shadowlog_kafka_request_seconds_bucket{api="Produce"}[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The p99 of Produce is {{ $value | humanizeDuration }}."}
      - alert: ShadowlogDroppingClients
        expr: sum by (job, instance, limit) (rate(shadowlog_kafka_dropped_connections_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} drops clients for lack of {{ $labels.limit }}."}
      - alert: ShadowlogReplicaBehind
        expr: max by (job, origin) (shadowlog_replica_lag_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The read replica is {{ $value | humanizeDuration }} behind. 'shadowlog replica status' names origin {{ $labels.origin }}."}
      - alert: ShadowlogOriginLost
        expr: max by (job, origin, state) (shadowlog_replica_origin_state{state=~"silent|unreachable"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Origin {{ $labels.origin }} is {{ $labels.state }}. 'shadowlog replica status' says more."}
      - alert: ShadowlogTransformStopped
        expr: sum by (job) (shadowlog_transform_stopped_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Transforms have stopped in {{ $value }} partitions. 'shadowlog transform list' says why."}
      - alert: ShadowlogTransformRetrying
        expr: shadowlog_transforms_retrying > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "A transform on {{ $labels.instance }} cannot read or commit. 'shadowlog transform list' says why."}
      - alert: ShadowlogCertificateExpires
        expr: shadowlog_certificate_expiry_seconds < 14 * 86400
        labels: {severity: warning}
        annotations: {summary: "The certificate of {{ $labels.instance }} for {{ $labels.for }} has {{ $value | humanizeDuration }} left."}
