"""Drives confluent-kafka. The commands are in ../doc.go."""

import json
import os
import sys

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

command, brokers, topic, *rest = sys.argv[1:]
common = {"bootstrap.servers": brokers, "enable.metrics.push": False, **json.loads(os.environ.get("LOGIN_SETTINGS", "{}"))}


def check(error, _message):
    if error:
        raise KafkaException(error)


def send(producer, path):
    with open(path) as lines:
        for line in lines:
            key, value = line.rstrip("\n").split(":")
            producer.produce(topic, key=key, value=value, on_delivery=check)
    producer.flush()


def produce(path):
    send(Producer({**common, "enable.idempotence": True, "compression.type": "lz4"}), path)


def transact(aborted, committed, group):
    consumer = Consumer({**common, "group.id": group})
    producer = Producer({**common, "transactional.id": topic})
    producer.init_transactions()
    for path, partition, offset, end in (aborted, 1, 9, producer.abort_transaction), (committed, 0, 2, producer.commit_transaction):
        producer.begin_transaction()
        send(producer, path)
        producer.send_offsets_to_transaction([TopicPartition(topic, partition, offset)], consumer.consumer_group_metadata())
        end()
    consumer.close()


def consume(group, count, protocol):
    consumer = Consumer({**common, "group.id": group, "group.protocol": protocol, "auto.offset.reset": "earliest", "enable.auto.commit": False})
    consumer.subscribe([topic])
    for _ in range(int(count)):
        message = consumer.poll()
        check(message.error(), message)
        print(message.partition(), message.offset(), f"{message.key().decode()}:{message.value().decode()}")
    consumer.commit(asynchronous=False)
    consumer.close()


{"produce": produce, "transact": transact, "consume": consume}[command](*rest)
