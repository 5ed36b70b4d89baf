"""Drives kafka-python. The commands are in ../doc.go."""

import itertools
import json
import os
import sys

from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition

command, brokers, topic, *rest = sys.argv[1:]
common = {"bootstrap_servers": brokers.split(","), **json.loads(os.environ.get("LOGIN_SETTINGS", "{}"))}


def send(producer, path):
    with open(path, "rb") as lines:
        pairs = [line.rstrip(b"\n").split(b":") for line in lines]
    for reply in [producer.send(topic, key=key, value=value) for key, value in pairs]:
        reply.get()


def produce(path):
    producer = KafkaProducer(**common, compression_type="gzip")
    send(producer, path)
    producer.close()


def transact(aborted, committed, group):
    producer = KafkaProducer(**common, transactional_id=topic)
    producer.init_transactions()
    for path, partition, offset, end in (aborted, 1, 9, producer.abort_transaction), (committed, 0, 2, producer.commit_transaction):
        producer.begin_transaction()
        send(producer, path)
        producer.send_offsets_to_transaction({TopicPartition(topic, partition): OffsetAndMetadata(offset, "", -1)}, group)
        end()
    producer.close()


def consume(group, count, _protocol):
    consumer = KafkaConsumer(
        topic, **common, group_id=group, auto_offset_reset="earliest", enable_auto_commit=False, isolation_level="read_committed"
    )
    for message in itertools.islice(consumer, int(count)):
        print(message.partition, message.offset, f"{message.key.decode()}:{message.value.decode()}")
    consumer.commit()
    consumer.close()


{"produce": produce, "transact": transact, "consume": consume}[command](*rest)
