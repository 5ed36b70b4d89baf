import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Runs many of Apache Kafka's clients at once, each with its own settings, since a JVM for each would take minutes.
 *
 * <p>It keeps a connection waiting at the loopback port that it is given. Each brings one job as a line of JSON, and
 * takes the answer back.
 */
public class Secure {
    public record Job(String command, Map<String, Object> settings, String topic, List<String> lines, String metric, int count) {}

    /** The error is an exception's class and message, or empty. */
    public record Answer(String output, String error) {}

    static final ObjectMapper json = new ObjectMapper();

    public static void main(String[] args) throws Exception {
        while (true) {
            var socket = new Socket("127.0.0.1", Integer.parseInt(args[0]));
            var job = json.readValue(new BufferedReader(new InputStreamReader(socket.getInputStream(), StandardCharsets.UTF_8)).readLine(), Job.class);
            new Thread(() -> {
                try (socket) {
                    socket.getOutputStream().write(json.writeValueAsBytes(answer(job)));
                } catch (IOException lost) {
                    throw new UncheckedIOException(lost);
                }
            }).start();
        }
    }

    static Answer answer(Job job) {
        try {
            return new Answer(switch (job.command) {
                case "produce" -> produce(job);
                case "consume" -> consume(job);
                default -> throw new IllegalArgumentException(job.command);
            }, "");
        } catch (Exception thrown) {
            thrown.printStackTrace();
            return new Answer("", (thrown instanceof ExecutionException ? thrown.getCause() : thrown).toString());
        }
    }

    /** Sends the lines, and again until the metric, if there is one, reaches the count. Returns how many it sent. */
    static String produce(Job job) throws Exception {
        try (var producer = new KafkaProducer<>(job.settings, new StringSerializer(), new StringSerializer())) {
            for (int sent = job.lines.size(); ; sent += job.lines.size()) {
                List<Future<RecordMetadata>> replies = new ArrayList<>();
                for (String line : job.lines) {
                    String[] pair = line.split(":");
                    replies.add(producer.send(new ProducerRecord<>(job.topic, pair[0], pair[1])));
                    // A refused login fails each send only after another attempt.
                    if (replies.get(0).isDone()) {
                        replies.get(0).get();
                    }
                }
                for (var reply : replies) {
                    reply.get();
                }
                if (job.metric.isEmpty() || metric(producer, job.metric) >= job.count) {
                    return Integer.toString(sent);
                }
                Thread.sleep(20);
            }
        }
    }

    static double metric(KafkaProducer<?, ?> producer, String name) {
        return producer.metrics().entrySet().stream()
                .filter(entry -> entry.getKey().name().equals(name) && entry.getKey().group().equals("producer-metrics"))
                .mapToDouble(entry -> (double) entry.getValue().metricValue()).findAny().orElseThrow();
    }

    /** Returns a line of "partition offset key:value" for each record. */
    static String consume(Job job) {
        var listing = new StringBuilder();
        try (var consumer = new KafkaConsumer<>(job.settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(job.topic));
            for (int left = job.count; left > 0; ) {
                for (var record : consumer.poll(Duration.ofMillis(200))) {
                    listing.append(record.partition() + " " + record.offset() + " " + record.key() + ":" + record.value() + "\n");
                    left--;
                }
            }
            consumer.commitSync();
        }
        return listing.toString();
    }
}
