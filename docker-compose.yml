# Three origin nodes in three racks, an S3 server, and a read replica that sees only the bucket.
#
#   docker compose up --build -d
#   echo hello | kcat -b 127.0.0.1:19091 -P -t demo
#   kcat -b 127.0.0.1:9092 -C -t demo     # the read replica, a few seconds behind
#   docker compose exec node-1 /shadowlog node list
#
# Clients in other containers of this network use node-1:9092 or replica:9092.
name: shadowlog

# For this S3 server only, which publishes no port.
x-credentials: &credentials
  AWS_ACCESS_KEY_ID: shadowlog
  AWS_SECRET_ACCESS_KEY: shadowlog-example
  AWS_EC2_METADATA_DISABLED: "true"

x-node: &node
  build: .
  environment: *credentials
  restart: unless-stopped
  # Longer than --shutdown-timeout, so that leadership is handed over and the last records are archived.
  stop_grace_period: 30s
  depends_on:
    bucket: {condition: service_completed_successfully}

x-health: &health
  interval: 2s
  start_period: 1m

services:
  s3:
    image: &seaweedfs chrislusf/seaweedfs:4.18
    # The image's own script would preallocate gigabytes.
    entrypoint: [weed]
    command:
      - -logtostderr
      - server
      - -dir=/data
      - -ip=s3
      - -ip.bind=0.0.0.0
      - -master.telemetry=false
      - -master.peers=none
      - -master.volumeSizeLimitMB=256
      - -master.port=9333
      - -master.port.grpc=19333
      - -volume.max=200
      - -volume.preStopSeconds=0
      - -volume.port=8080
      - -volume.port.grpc=18080
      - -filer
      - -filer.port=8888
      - -filer.port.grpc=18888
      - -filer.localSocket=/data/filer.sock
      - -s3
      - -s3.port=8333
      - -s3.port.grpc=18333
      - -s3.port.iceberg=0
      - -s3.localSocket=/data/s3.sock
    environment: *credentials
    volumes: [s3:/data]
    restart: unless-stopped

  # Creates the bucket, unless it is there.
  bucket:
    image: *seaweedfs
    entrypoint: [sh, -c]
    command:
      - |
        ask() { echo "$$1" | weed shell -master=s3:9333.19333 -filer=s3:8888.18888; }
        until ask s3.bucket.list | grep -qw shadowlog; do
          ask 's3.bucket.create -name shadowlog'
          sleep 1
        done
    depends_on: [s3]
    restart: on-failure

  node-1:
    <<: *node
    command:
      - start
      - --node-id=1
      - --rack=a
      - --seeds=node-1:9093,node-2:9093,node-3:9093
      - --bucket=s3://shadowlog/cluster?endpoint=http://s3:8333
      - --data-dir=/data
      - --listen=containers=0.0.0.0:9092,host=0.0.0.0:19092
      - --advertise=containers=node-1:9092,host=127.0.0.1:19091
      - --http-listen=0.0.0.0:9644
      - --rpc-listen=0.0.0.0:9093
      - --rpc-advertise=node-1:9093
    ports: ["127.0.0.1:19091:19092", "127.0.0.1:19641:9644"]
    volumes: [node-1:/data]
    healthcheck:
      <<: *health
      test: [CMD, /shadowlog, node, list, "--admin=node-1:9644"]

  node-2:
    <<: *node
    command:
      - start
      - --node-id=2
      - --rack=b
      - --seeds=node-1:9093,node-2:9093,node-3:9093
      - --bucket=s3://shadowlog/cluster?endpoint=http://s3:8333
      - --data-dir=/data
      - --listen=containers=0.0.0.0:9092,host=0.0.0.0:19092
      - --advertise=containers=node-2:9092,host=127.0.0.1:19092
      - --http-listen=0.0.0.0:9644
      - --rpc-listen=0.0.0.0:9093
      - --rpc-advertise=node-2:9093
    ports: ["127.0.0.1:19092:19092", "127.0.0.1:19642:9644"]
    volumes: [node-2:/data]
    healthcheck:
      <<: *health
      test: [CMD, /shadowlog, node, list, "--admin=node-2:9644"]

  node-3:
    <<: *node
    command:
      - start
      - --node-id=3
      - --rack=c
      - --seeds=node-1:9093,node-2:9093,node-3:9093
      - --bucket=s3://shadowlog/cluster?endpoint=http://s3:8333
      - --data-dir=/data
      - --listen=containers=0.0.0.0:9092,host=0.0.0.0:19092
      - --advertise=containers=node-3:9092,host=127.0.0.1:19093
      - --http-listen=0.0.0.0:9644
      - --rpc-listen=0.0.0.0:9093
      - --rpc-advertise=node-3:9093
    ports: ["127.0.0.1:19093:19092", "127.0.0.1:19643:9644"]
    volumes: [node-3:/data]
    healthcheck:
      <<: *health
      test: [CMD, /shadowlog, node, list, "--admin=node-3:9644"]

  replica:
    <<: *node
    command:
      - start
      - --follow=s3://shadowlog/cluster?endpoint=http://s3:8333
      - --data-dir=/data
      - --listen=containers=0.0.0.0:9092,host=0.0.0.0:19092
      - --advertise=containers=replica:9092,host=127.0.0.1:9092
      - --http-listen=0.0.0.0:9644
      - --rpc-listen=127.0.0.1:9093
    ports: ["127.0.0.1:9092:19092", "127.0.0.1:9644:9644"]
    volumes: [replica:/data]
    healthcheck:
      <<: *health
      test: [CMD, /shadowlog, node, list, "--admin=replica:9644"]
    # It refuses a bucket that holds no cluster yet.
    depends_on:
      node-1: {condition: service_healthy}
      node-2: {condition: service_healthy}
      node-3: {condition: service_healthy}

volumes:
  s3:
  node-1:
  node-2:
  node-3:
  replica:
