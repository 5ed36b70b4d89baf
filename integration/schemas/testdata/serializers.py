"""Usage: serializers.py BROKERS REGISTRY COMMAND...  It prints the name of each command that has passed."""

import json
import sys
import time

from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient, SchemaRegistryError
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, timestamp_pb2

BROKERS, URL = sys.argv[1:3]


def registry():
    """Each use has a new client, so that no answer comes from a client's cache."""
    return SchemaRegistryClient({"url": URL})


def equal(got, want):
    assert got == want, f"got {got!r}, want {want!r}"


def refused(code, call, *args):
    try:
        call(*args)
    except SchemaRegistryError as e:
        equal(e.error_code, code)
    else:
        raise AssertionError(f"{call} took {args}")


def record(name, *fields):
    return json.dumps({"type": "record", "name": name, "namespace": "shop", "fields": fields})


def messages():
    """What protoc would generate for two files, of which one imports the other."""
    pool = descriptor_pool.Default()
    for text in (
        """name: "shop/money.proto" package: "shop" syntax: "proto3"
        message_type { name: "Money" field { name: "cents" number: 1 label: LABEL_OPTIONAL type: TYPE_INT64 } }""",
        """name: "shop/order.proto" package: "shop" syntax: "proto3"
        dependency: "shop/money.proto" dependency: "google/protobuf/timestamp.proto"
        message_type { name: "Key" field { name: "id" number: 1 label: LABEL_OPTIONAL type: TYPE_STRING } }
        message_type { name: "Order"
          field { name: "price" number: 1 label: LABEL_OPTIONAL type: TYPE_MESSAGE type_name: ".shop.Money" }
          field { name: "at" number: 2 label: LABEL_OPTIONAL type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }
          field { name: "item_names" number: 3 label: LABEL_REPEATED type: TYPE_STRING } }""",
    ):
        pool.AddSerializedFile(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()).SerializeToString())
    return (message_factory.GetMessageClass(pool.FindMessageTypeByName("shop." + name)) for name in ("Key", "Order"))


Key, Order = messages()
ID = {"name": "id", "type": "long"}
AVRO_MONEY = Schema(record("Money", {"name": "cents", "type": "long"}), "AVRO")
AVRO_ORDER = Schema(
    record("Order", ID, {"name": "price", "type": "shop.Money"}, {"name": "note", "type": ["null", "string"], "default": None}),
    "AVRO",
    [SchemaReference("shop.Money", "avro-money", 1)],
)
JSON_MONEY = Schema(json.dumps({"type": "object", "properties": {"cents": {"type": "integer"}}}), "JSON")
JSON_ORDER = Schema(
    json.dumps({"title": "Order", "type": "object", "required": ["id"], "properties": {"id": {"type": "integer"}, "price": {"$ref": "money.json"}}}),
    "JSON",
    [SchemaReference("money.json", "json-money", 1)],
)
PLAIN = {"id": 7, "price": {"cents": 250}, "note": "süß"}
# A topic's key and value.
RECORDS = {
    "avro": ("k", PLAIN),
    "protobuf": (Key(id="k"), Order(price={"cents": 250}, at=timestamp_pb2.Timestamp(seconds=9), item_names=["tea", "süß"])),
    "json": ("k", PLAIN),
}


def contexts(topic):
    return SerializationContext(topic, MessageField.KEY), SerializationContext(topic, MessageField.VALUE)


def serialized(conf=None):
    r = registry()
    serializers = {
        "avro": (AvroSerializer(r, '"string"', conf=conf), AvroSerializer(r, AVRO_ORDER, conf=conf)),
        "protobuf": (ProtobufSerializer(Key, r, conf), ProtobufSerializer(Order, r, conf)),
        "json": (JSONSerializer('{"type": "string"}', r, conf=conf), JSONSerializer(JSON_ORDER, r, conf=conf)),
    }
    return {topic: [s(item, c) for s, item, c in zip(pair, RECORDS[topic], contexts(topic))] for topic, pair in serializers.items()}


def produce():
    registry().register_schema("avro-money", AVRO_MONEY)
    registry().register_schema("json-money", JSON_MONEY)
    producer = Producer({"bootstrap.servers": BROKERS})

    def send(topic, key, value):
        errors = []
        producer.produce(topic, value, key, on_delivery=lambda error, _: errors.append(error and error.code()))
        producer.flush(20)
        return errors

    for topic, (key, value) in serialized().items():
        equal(send(topic, key, value[:-1]), [KafkaError.INVALID_RECORD])
        equal(send(topic, key, value), [None])


def consume():
    r = registry()
    deserializers = {
        "avro": (AvroDeserializer(r), AvroDeserializer(r)),
        "protobuf": (ProtobufDeserializer(Key, None, r), ProtobufDeserializer(Order, None, r)),
        "json": (JSONDeserializer(None, schema_registry_client=r), JSONDeserializer(None, schema_registry_client=r)),
    }
    consumer = Consumer({"bootstrap.servers": BROKERS, "group.id": "readers", "enable.auto.commit": False})
    consumer.assign([TopicPartition(topic, 0, 0) for topic in RECORDS])
    raw, deadline = {}, time.monotonic() + 30
    while len(raw) < len(RECORDS) and time.monotonic() < deadline:
        if (m := consumer.poll(1)) is not None:
            equal(m.error(), None)
            raw[m.topic()] = [m.key(), m.value()]
    consumer.close()
    equal({topic: tuple(d(data, c) for d, data, c in zip(deserializers[topic], pair, contexts(topic))) for topic, pair in raw.items()}, RECORDS)
    # Each way of finding a schema's ID gives the same one.
    for conf in (None, {"auto.register.schemas": False}, {"auto.register.schemas": False, "use.latest.version": True}):
        equal(serialized(conf), raw)


def inspect():
    equal(registry().get_subjects(subject_prefix="avro"), ["avro-key", "avro-money", "avro-value"])
    equal(sorted(registry().get_schema_types()), ["AVRO", "JSON", "PROTOBUF"])
    equal(registry().get_contexts(), ["."])
    order = registry().get_latest_version("protobuf-value")
    equal((order.version, order.schema.schema_type), (1, "PROTOBUF"))
    assert "message Order" in registry().get_schema(order.schema_id).schema_str
    equal(registry().get_referenced_by("shop/money.proto", 1), [order.schema_id])
    equal(registry().get_subjects_by_schema_id(order.schema_id), ["protobuf-key", "protobuf-value"])
    equal([(v.subject, v.version) for v in registry().get_schema_versions(order.schema_id)], [("protobuf-key", 1), ("protobuf-value", 1)])
    equal(registry().lookup_schema("avro-value", AVRO_ORDER).schema_id, registry().get_version("avro-value", 1).schema_id)
    equal(registry().test_compatibility("avro-key", Schema('["null", "string"]')), True)
    equal(registry().test_compatibility_all_versions("avro-key", Schema('"int"')), False)
    equal(registry().get_compatibility(), "BACKWARD")
    refused(40403, registry().get_schema, 999)
    refused(40401, registry().get_versions, "none")


def manage():
    first, second = Schema(record("R", ID)), Schema(record("R", ID, {"name": "more", "type": "long"}))
    registry().register_schema("s", first)
    refused(409, registry().register_schema, "s", second)
    refused(42201, registry().register_schema, "s", Schema("{"))
    registry().set_compatibility("s", "forward")
    equal(registry().get_config("s").compatibility_level.value, "FORWARD")
    registry().register_schema("s", second, True)
    equal(registry().delete_config("s").compatibility_level.value, "FORWARD")
    equal(registry().update_mode("s", "READONLY"), "READONLY")
    equal((registry().get_mode("s"), registry().get_global_mode()), ("READONLY", "READWRITE"))
    refused(42205, registry().delete_subject, "s")
    registry().delete_mode("s")
    equal(registry().delete_version("s", 1), 1)
    equal(registry().get_versions("s", deleted_only=True), [1])
    equal(registry().delete_version("s", 1, permanent=True), 1)
    equal(registry().delete_subject("s"), [2])
    equal(registry().delete_subject("s", permanent=True), [2])
    refused(42206, registry().delete_subject, "shop/money.proto")


def replica():
    refused(42205, registry().register_schema, "new", AVRO_MONEY)
    refused(42205, registry().delete_subject, "avro-value")


for command in sys.argv[3:]:
    {f.__name__: f for f in (produce, consume, inspect, manage, replica)}[command]()
    print(command)
