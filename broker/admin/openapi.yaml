openapi: 3.1.0
info:
  title: Shadowlog admin API
  version: "1"
  description: >
    Any node's HTTP listener answers for the whole cluster. Credentials are needed only if the node has --auth.
    Later releases may add fields to a reply. The schema registry and the HTTP proxy have Confluent's APIs, which are not repeated here.
servers: [{url: /}]
security: [{}, {password: []}, {token: []}, {certificate: []}]

paths:
  /live:
    get:
      summary: Whether the process should be left to run
      security: []
      responses: {"200": {$ref: "#/components/responses/Text"}, "503": {$ref: "#/components/responses/Text"}}
  /ready:
    get:
      summary: Whether the node serves clients
      security: []
      responses: {"200": {$ref: "#/components/responses/Text"}, "503": {$ref: "#/components/responses/Text"}}
  /metrics:
    get:
      summary: The node's metrics, for Prometheus
      description: Needs Describe on the cluster.
      responses: {"200": {$ref: "#/components/responses/Text"}, default: &failure {$ref: "#/components/responses/Failure"}}
  /v1/status:
    get:
      summary: Problems, nodes, shards, the bucket and ten minutes of traffic
      description: Needs Describe on the cluster.
      responses:
        "200": {description: The status, content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}}
        default: *failure
  /v1/nodes:
    get:
      summary: List the nodes
      description: Needs Describe on the cluster.
      responses: &nodes
        "200": {description: The nodes, content: {application/json: {schema: {$ref: "#/components/schemas/Nodes"}}}}
        default: *failure
  /v1/nodes/{id}/drain:
    post:
      summary: Move leadership off a node, until it is resumed
      description: Needs Alter on the cluster. 404 is an unknown node, and 503 a controller without a leader.
      parameters: &node [{name: id, in: path, required: true, schema: {type: integer}}]
      responses: *nodes
  /v1/nodes/{id}/resume:
    post:
      summary: Undo a drain, or a decommission that has not finished
      description: Needs Alter on the cluster.
      parameters: *node
      responses: *nodes
  /v1/nodes/{id}/decommission:
    post:
      summary: Begin to move every replica off a node, and to remove it
      description: Needs Alter on the cluster. 409 means that too few nodes would stay.
      parameters: *node
      responses: *nodes
  /v1/topics:
    get:
      summary: List topics by name, the internal ones last
      description: It has those that the client may describe.
      parameters: &listing
        - {name: search, in: query, description: "Text that a name must hold, in any case", schema: {type: string}}
        - &skip {name: skip, in: query, schema: {type: integer, minimum: 0, default: 0}}
        - &limit {name: limit, in: query, schema: {type: integer, minimum: 0, maximum: 1000, default: 100}}
      responses:
        "200": {description: One page, content: {application/json: {schema: {$ref: "#/components/schemas/Topics"}}}}
        default: *failure
  /v1/topics/{name}:
    get:
      summary: A topic's settings, and which offsets of its partitions are hot or archived
      description: Needs Describe on the topic, and DescribeConfigs for the settings.
      parameters: [&name {name: name, in: path, required: true, schema: {type: string}}, *skip, *limit]
      responses:
        "200": {description: One page of partitions, content: {application/json: {schema: {$ref: "#/components/schemas/Topic"}}}}
        default: *failure
  /v1/topics/{name}/partitions/{partition}/records:
    get:
      summary: Read committed records
      description: Needs Read on the topic, and counts against the client's quotas. A reply stops after 2 MiB.
      parameters:
        - *name
        - {name: partition, in: path, required: true, schema: {type: integer}}
        - name: from
          in: query
          description: start, end, an offset, -N for the last N, "2h ago", a time in UTC or RFC 3339, or @ and Unix milliseconds
          schema: {type: string, default: start}
        - *limit
      responses:
        "200": {description: The records, content: {application/json: {schema: {$ref: "#/components/schemas/Records"}}}}
        default: *failure
  /v1/groups:
    get:
      summary: List consumer groups by name, with their lag
      description: It has those that the client may describe, without their members and offsets.
      parameters: *listing
      responses:
        "200": {description: One page, content: {application/json: {schema: {$ref: "#/components/schemas/Groups"}}}}
        default: *failure
  /v1/group:
    get:
      summary: A group's first 1,000 members, and its offsets with the most lag first
      description: Needs Describe on the group and on its topics.
      parameters: [{name: name, in: query, required: true, schema: {type: string}}, *skip, *limit]
      responses:
        "200": {description: One page of offsets, content: {application/json: {schema: {$ref: "#/components/schemas/Group"}}}}
        default: *failure
  /v1/replica:
    get:
      summary: The origins that this node follows, and its lag
      description: Needs Describe on the cluster.
      responses:
        "200": {description: The origins, content: {application/json: {schema: {$ref: "#/components/schemas/Replica"}}}}
        default: *failure
  /v1/replica/offsets:
    get:
      summary: The offsets that groups have committed at the origins
      description: Needs Describe on the cluster. It has the groups and topics that the client may describe.
      parameters: [{name: group, in: query, schema: {type: string}}]
      responses:
        "200": {description: The offsets, content: {application/json: {schema: {$ref: "#/components/schemas/OriginOffsets"}}}}
        default: *failure
  /v1/replica/promote:
    post:
      summary: Make this read replica the origin
      description: Needs Alter on the cluster.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties: {incomplete: {type: boolean, description: Go on although objects are missing}}
      responses: &progress
        "200":
          description: Lines of JSON. The last has finished or error.
          content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/Progress"}}}
        default: *failure
  /v1/follows:
    post:
      summary: Serve one topic of another bucket, read-only
      description: Needs Alter on the cluster.
      requestBody: &source {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/TopicSource"}}}}
      responses: *progress
  /v1/follows/{name}:
    delete:
      summary: Stop serving a followed topic
      description: Needs Alter on the cluster.
      parameters: [*name]
      responses: *progress
  /v1/topics/restore:
    post:
      summary: Copy a topic out of another bucket, as a writable one
      description: Needs Alter on the cluster.
      requestBody: *source
      responses: *progress
  /v1/transforms:
    get:
      summary: List the transforms, with their state and progress
      description: Needs Describe on the cluster, and Read on a transform's input for the errors that may quote it.
      responses:
        "200": {description: The transforms, content: {application/json: {schema: {$ref: "#/components/schemas/Transforms"}}}}
        default: *failure
  /v1/transforms/{name}:
    put:
      summary: Deploy a transform, or replace its code and settings
      description: Needs Alter on the cluster, Read on the input, Write on each topic that it writes to, and Create for those that do not exist.
      parameters: [*name]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/TransformSpec"}}}}
      responses: &change
        "200": {description: The outcome, content: {application/json: {schema: {$ref: "#/components/schemas/TransformChange"}}}}
        default: *failure
    delete:
      summary: Delete a transform and its progress
      description: Needs Alter on the cluster.
      parameters: [*name]
      responses: *change
  /v1/transforms/{name}/pause:
    post:
      summary: Stop a derived transform where it is, or have an inline one refuse every batch
      description: Needs Alter on the cluster.
      parameters: [*name]
      responses: *change
  /v1/transforms/{name}/resume:
    post:
      summary: Undo a pause, and try again the records at which partitions have stopped
      description: Needs Alter on the cluster.
      parameters: [*name]
      requestBody: {content: {application/json: {schema: {type: object, properties: {skip: {type: boolean, description: Go on after those records}}}}}}
      responses: *change
  /v1/transforms/{name}/logs:
    get:
      summary: The last lines that a transform has printed on each node, and its failures
      description: Needs Alter on the cluster, and Read on the input.
      parameters: [*name]
      responses:
        "200": {description: Oldest first, content: {application/json: {schema: {$ref: "#/components/schemas/TransformLogs"}}}}
        default: *failure

components:
  securitySchemes:
    password: {type: http, scheme: basic}
    token: {type: http, scheme: bearer, bearerFormat: JWT}
    certificate: {type: mutualTLS}
  responses:
    Text: {description: Plain text, content: {text/plain: {schema: &text {type: string}}}}
    Failure:
      description: >
        400 is a bad request, 401 missing or wrong credentials, 403 a missing right, 404 something that does not exist,
        409 a conflict with the cluster's state, 421 a Host that an open listener on loopback does not take,
        and 429 a quota that is used up.
        503 is worth another try.
      content: {application/json: {schema: {type: object, required: [error], properties: {error: *text}}}}
  schemas:
    Nodes:
      type: object
      properties:
        self: {type: integer, description: The node that answered}
        controller: &leader {type: integer, description: "A node, or -1 for none"}
        level: &whole {type: integer, format: int64}
        nodes: {type: array, items: {$ref: "#/components/schemas/Node"}}
    Node:
      type: object
      properties:
        id: *whole
        state: {enum: [active, drained, leaving]}
        up: &flag {type: boolean}
        rack: *text
        kafka: *text
        rpc: *text
        replicas: *whole
        in_sync: *whole
        leads: *whole
        bytes_per_second: *whole
        newest_level: *whole
        vitals:
          type: object
          description: Only in a status, and if the node has answered
          properties:
            version: *text
            started: &time {type: string, format: date-time}
            disk_free_bytes: *whole
            disk_total_bytes: *whole
            damaged_extents: *whole
            certificate_expires: *time
            archive_interval_seconds: &number {type: number}
    Status:
      type: object
      properties:
        cluster: *text
        self: *whole
        controller: *leader
        problems:
          type: array
          description: Empty for a healthy cluster. A critical one refuses clients, or puts data at risk.
          items: {type: object, properties: {critical: *flag, text: *text}}
        topics: *whole
        partitions: *whole
        nodes: {type: array, items: {$ref: "#/components/schemas/Node"}}
        shards: {type: array, items: {$ref: "#/components/schemas/Shard"}}
        bucket: {$ref: "#/components/schemas/Bucket"}
        origins: {type: array, items: {$ref: "#/components/schemas/Origin"}}
        history: {type: array, items: {$ref: "#/components/schemas/Point"}}
    Shard:
      type: object
      properties:
        id: *whole
        leader: *leader
        replicas: &nodeList {type: array, items: *whole}
        in_sync: *nodeList
        partitions: *whole
        bytes_per_second: *whole
        load:
          type: object
          description: Missing unless the leader has answered
          properties: {hot_bytes: *whole, archived_bytes: *whole, unarchived_bytes: *whole, archive_lag_seconds: *number}
    Bucket:
      type: object
      properties:
        url: *text
        folder: *flag
        bytes: *whole
        unarchived_bytes: *whole
        archive_lag_seconds: *number
        monthly_writes: *whole
        monthly_reads: *whole
        prices: {type: object, description: "Assumed, in dollars", properties: {gib_month: *number, million_writes: *number, million_reads: *number}}
        monthly_dollars: *number
    Point:
      type: object
      description: The cluster's bytes and requests a second. It has latencies only if something was produced.
      properties:
        time: &millis {type: integer, format: int64, description: Unix milliseconds}
        produced_bytes: *number
        hot_read_bytes: *number
        cold_read_bytes: *number
        bucket_writes: *number
        bucket_reads: *number
        bucket_failures: *number
        produce_p50_seconds: *number
        produce_p99_seconds: *number
    Topics:
      type: object
      properties:
        total: &total {type: integer, description: How many there are on all pages}
        topics:
          type: array
          items:
            type: object
            properties:
              name: *text
              internal: *flag
              followed: *flag
              partitions: *whole
              without_leader: *whole
              under_replicated: *whole
              partitions_counted: {type: integer, description: "Those whose leaders answered, over which the rest is added up"}
              archived_offsets: {type: integer, description: Only in the bucket}
              both_offsets: *whole
              hot_offsets: {type: integer, description: Not yet in the bucket}
              archived_bytes: *whole
    Topic:
      type: object
      properties:
        name: *text
        internal: *flag
        followed: *flag
        total: *total
        settings: {type: array, items: {type: object, properties: {name: *text, value: *text, default: *flag}}}
        partitions:
          type: array
          items:
            type: object
            properties:
              partition: *whole
              leader: *leader
              replicas: *nodeList
              in_sync: *nodeList
              offsets:
                type: object
                description: It has those from start to before end. The hot tier has those from hot_start, and the bucket those before archived_end.
                properties: {start: *whole, hot_start: *whole, archived_end: *whole, end: *whole}
              error: {type: string, description: Why there are no offsets}
    Records:
      type: object
      properties:
        start: *whole
        end: {type: integer, description: The offset below which every transaction has ended}
        from: *whole
        next: {type: integer, description: The value of from that goes on}
        records:
          type: array
          items:
            type: object
            properties:
              topic: *text
              partition: *whole
              offset: *whole
              timestamp: *millis
              key: &payload {$ref: "#/components/schemas/Payload"}
              value: *payload
              headers: {type: array, items: {type: object, properties: {key: *payload, value: *payload}}}
              key_text: &decoded
                type: object
                description: The JSON of a key or a value of up to 64 KiB that has a registered schema's header. It too is cut at 64 KiB
                properties: {schema_id: *whole, type: {enum: [AVRO, PROTOBUF, JSON]}, text: *text}
              value_text: *decoded
              size: {type: integer, description: The bytes of the whole key and value}
              cut: {type: boolean, description: "Set if the key, the value or the headers have more than the 64 KiB that are shown. A record over 4 MiB shows none of them"}
    Payload:
      description: A string if the bytes are UTF-8
      oneOf: [{type: "null"}, *text, {type: object, required: [base64], properties: {base64: *text}}]
    Groups:
      type: object
      properties: {total: *total, groups: {type: array, items: {$ref: "#/components/schemas/Group"}}}
    Group:
      type: object
      properties:
        name: *text
        state: *text
        protocol: {enum: [classic, consumer]}
        member_count: *whole
        lag: *whole
        topics: {type: array, items: *text}
        error: {type: string, description: Why the description is incomplete}
        total: *total
        members: {type: array, items: {type: object, properties: {id: *text, client_id: *text, host: *text, partitions: *whole}}}
        offsets:
          type: array
          items:
            type: object
            properties: {topic: *text, partition: *whole, offset: &maybe {type: [integer, "null"]}, end: *maybe, lag: *maybe, member: *text}
    Replica:
      type: object
      properties: {cluster: *text, incarnation: *whole, bucket: *text, origins: {type: array, items: {$ref: "#/components/schemas/Origin"}}}
    Origin:
      type: object
      properties:
        url: *text
        label: {type: string, description: Its origin in metrics}
        whole: {type: boolean, description: Set for that of --follow}
        cluster: *text
        incarnation: *whole
        state: {enum: [active, idle, silent, unreachable]}
        error: *text
        lag_seconds: *number
        lag_records: *whole
        last_wrote: *time
        topics: *whole
        follows: {type: object, description: The origin's name for each topic that is followed singly, additionalProperties: *text}
    OriginOffsets:
      type: object
      properties:
        offsets: {type: array, items: {type: object, properties: {group: *text, topic: *text, partition: *whole, offset: *whole, end: *whole, committed: *time}}}
    TopicSource:
      type: object
      required: [topic, from]
      properties:
        topic: *text
        from: {type: string, description: The bucket's URL as the nodes reach it}
        as: {type: string, description: Its name here}
    Progress:
      type: object
      properties: {message: *text, done_bytes: *whole, total_bytes: *whole, finished: *flag, error: *text}
    Transforms:
      type: object
      properties:
        transforms: {type: array, items: {$ref: "#/components/schemas/Transform"}}
        silent_nodes: &silent {type: array, items: *whole, description: The nodes that are up and have not answered}
    Transform:
      type: object
      properties:
        name: *text
        state: {enum: [running, paused, stopped, retrying]}
        inline: *flag
        input: *text
        outputs: &names {type: array, items: *text}
        dead_letter: *text
        by_key: *flag
        group: {type: string, description: The consumer group that holds its progress}
        language: &language {enum: [wasm, javascript]}
        deployed: *time
        env: {type: array, items: *text, description: Only the names}
        limits: &limits {type: object, properties: {time_ms: *whole, memory_bytes: *whole, output_bytes: *whole}}
        records_in: {type: integer, description: Each count of records is since its node's start}
        records_out: *whole
        dead_lettered: *whole
        rejected: *whole
        lag: *whole
        partitions_counted: {type: integer, description: Those that lag covers}
        partitions_stopped: *whole
        stops: &stops
          type: array
          items: {type: object, properties: {partition: *whole, offset: *whole, cause: *text, error: *text, next_offset: *whole}}
        trouble: {type: string, description: Why it is retrying}
    TransformSpec:
      type: object
      required: [input, language, code]
      properties:
        input: *text
        inline: *flag
        outputs: *names
        dead_letter: *text
        by_key: *flag
        from: {type: string, description: "Where a new transform starts: start, end, an offset or a time in UTC"}
        restart: {type: boolean, description: Drop the progress of a transform that exists}
        language: *language
        code: {type: string, contentEncoding: base64}
        env: {type: object, additionalProperties: *text}
        limits: *limits
    TransformChange:
      type: object
      properties:
        transform: {$ref: "#/components/schemas/Transform"}
        replaced: *flag
        continued: {type: boolean, description: It goes on from where the one that it replaces was}
        created_topics: *names
        skipped: *stops
        silent_nodes: *silent
    TransformLogs:
      type: object
      properties:
        lines: {type: array, items: {type: object, properties: {time: *time, node: *whole, text: *text}}}
        silent_nodes: *silent
