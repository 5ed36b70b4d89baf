import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import org.apache.kafka.common.utils.internals.Exit;

/**
 * Runs Kafka's command-line tools one after another, since a JVM for each call would take minutes.
 *
 * <p>It connects to the loopback port that it is given. Each line from there is a JSON array of a tool's class and its
 * arguments. The answer has the exit code, and what the tool wrote to either stream.
 */
public class Tools {
    public record Answer(int code, String output) {}

    static final ByteArrayOutputStream output = new ByteArrayOutputStream();
    static Answer answer;

    /** Only the first exit counts. Some tools catch everything, print it and exit again. */
    static void finish(int code) {
        if (answer == null) {
            answer = new Answer(code, output.toString());
        }
    }

    public static void main(String[] args) throws Exception {
        var json = new ObjectMapper();
        System.setOut(new PrintStream(output, true));
        System.setErr(System.out);
        Exit.setExitProcedure((status, message) -> {
            finish(status);
            throw new Error("exit");
        });
        try (var socket = new Socket("127.0.0.1", Integer.parseInt(args[0]))) {
            var calls = new BufferedReader(new InputStreamReader(socket.getInputStream(), StandardCharsets.UTF_8));
            for (String line; (line = calls.readLine()) != null; output.reset()) {
                call(json.readValue(line, String[].class));
                socket.getOutputStream().write(json.writeValueAsBytes(answer));
            }
        }
    }

    static void call(String[] words) throws Exception {
        answer = null;
        try {
            Class.forName(words[0]).getMethod("main", String[].class).invoke(null, (Object) Arrays.copyOfRange(words, 1, words.length));
            finish(0);
        } catch (InvocationTargetException thrown) {
            thrown.getCause().printStackTrace();
            finish(1);
        }
    }
}
