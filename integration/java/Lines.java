import java.io.BufferedOutputStream;
import java.io.OutputStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Moves lines through Apache Kafka's own client.
 *
 * <pre>
 * produce BROKER TOPIC CODEC FILE [CODEC FILE]...   sends the Nth file to partition N, a record a line
 * consume BROKER TOPIC                              prints "partition offset value" for every record
 * </pre>
 */
public class Lines {
    public static void main(String[] args) throws Exception {
        String broker = args[1], topic = args[2];
        if (args[0].equals("consume")) {
            consume(broker, topic);
            return;
        }
        for (int partition = 0; 3 + 2 * partition < args.length; partition++) {
            produce(broker, topic, partition, args[3 + 2 * partition], Path.of(args[4 + 2 * partition]));
        }
    }

    static Properties settings(String broker) {
        var settings = new Properties();
        settings.put("bootstrap.servers", broker);
        return settings;
    }

    static void produce(String broker, String topic, int partition, String codec, Path file) throws Exception {
        var settings = settings(broker);
        settings.put("compression.type", codec);
        settings.put("enable.idempotence", "true");
        byte[] text = Files.readAllBytes(file);
        List<Future<RecordMetadata>> replies = new ArrayList<>();
        try (var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
            for (int start = 0, end = 0; end < text.length; end++) {
                if (text[end] == '\n') {
                    replies.add(producer.send(new ProducerRecord<>(topic, partition, null, Arrays.copyOfRange(text, start, end))));
                    start = end + 1;
                }
            }
        }
        long first = replies.get(0).get().offset();
        for (int line = 0; line < replies.size(); line++) {
            long offset = replies.get(line).get().offset();
            if (offset != first + line) {
                throw new IllegalStateException("line " + line + " of " + file + " got offset " + offset);
            }
        }
    }

    static void consume(String broker, String topic) throws Exception {
        var settings = settings(broker);
        // A reset would hide a wrong "out of range".
        settings.put("auto.offset.reset", "none");
        try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
                OutputStream out = new BufferedOutputStream(System.out, 1 << 16)) {
            var partitions = consumer.partitionsFor(topic).stream().map(p -> new TopicPartition(topic, p.partition())).toList();
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            var ends = consumer.endOffsets(partitions);
            while (partitions.stream().anyMatch(p -> consumer.position(p) < ends.get(p))) {
                for (var record : consumer.poll(Duration.ofMillis(200))) {
                    out.write((record.partition() + " " + record.offset() + " ").getBytes(StandardCharsets.US_ASCII));
                    out.write(record.value());
                    out.write('\n');
                }
            }
        }
    }
}
