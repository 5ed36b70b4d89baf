import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Drives Apache Kafka's own client. The commands are in integration/clients/doc.go. */
public class Client {
    static String brokers, topic;

    public static void main(String[] args) throws Exception {
        brokers = args[1];
        topic = args[2];
        switch (args[0]) {
            case "produce" -> produce(args[3]);
            case "transact" -> transact(args[3], args[4], args[5]);
            case "consume" -> consume(args[3], Integer.parseInt(args[4]), args[5]);
            default -> throw new IllegalArgumentException(args[0]);
        }
    }

    static Properties settings(Map<String, String> own) {
        var settings = new Properties();
        settings.put("bootstrap.servers", brokers);
        settings.put("enable.metrics.push", "false");
        settings.putAll(own);
        return settings;
    }

    static KafkaProducer<String, String> producer(Map<String, String> own) {
        return new KafkaProducer<>(settings(own), new StringSerializer(), new StringSerializer());
    }

    static KafkaConsumer<String, String> consumer(Map<String, String> own) {
        return new KafkaConsumer<>(settings(own), new StringDeserializer(), new StringDeserializer());
    }

    static void send(KafkaProducer<String, String> producer, String file) throws Exception {
        List<Future<RecordMetadata>> replies = new ArrayList<>();
        for (String line : Files.readAllLines(Path.of(file))) {
            String[] pair = line.split(":");
            replies.add(producer.send(new ProducerRecord<>(topic, pair[0], pair[1])));
        }
        for (var reply : replies) {
            reply.get();
        }
    }

    static void produce(String file) throws Exception {
        try (var producer = producer(Map.of())) {
            send(producer, file);
        }
    }

    static void transact(String aborted, String committed, String group) throws Exception {
        try (var producer = producer(Map.of("transactional.id", topic));
                var consumer = consumer(Map.of("group.id", group))) {
            producer.initTransactions();
            producer.beginTransaction();
            send(producer, aborted);
            producer.sendOffsetsToTransaction(Map.of(new TopicPartition(topic, 1), new OffsetAndMetadata(9)), consumer.groupMetadata());
            producer.abortTransaction();
            producer.beginTransaction();
            send(producer, committed);
            producer.sendOffsetsToTransaction(Map.of(new TopicPartition(topic, 0), new OffsetAndMetadata(2)), consumer.groupMetadata());
            producer.commitTransaction();
        }
    }

    static void consume(String group, int count, String protocol) {
        try (var consumer = consumer(Map.of("group.id", group, "group.protocol", protocol, "auto.offset.reset", "earliest",
                "enable.auto.commit", "false", "isolation.level", "read_committed"))) {
            consumer.subscribe(List.of(topic));
            while (count > 0) {
                for (var record : consumer.poll(Duration.ofMillis(200))) {
                    System.out.println(record.partition() + " " + record.offset() + " " + record.key() + ":" + record.value());
                    count--;
                }
            }
            consumer.commitSync();
        }
    }
}
