package spillway;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.google.gson.Gson;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import java.io.File;
import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse.BodyHandlers;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Comparator;
import java.util.Map;
import java.util.regex.Pattern;

/** A Spillway process on free ports, and its admin API. Its logs are left in target/broker-logs. */
final class Broker implements AutoCloseable {
    private static final Pattern READY = Pattern.compile(" ready$", Pattern.MULTILINE);
    private static final HttpClient HTTP = HttpClient.newBuilder()
            .version(HttpClient.Version.HTTP_1_1)
            .proxy(HttpClient.Builder.NO_PROXY)
            .build();
    private static Broker shared;

    private final String binary = System.getenv("SPILLWAY_BIN");
    private final Path folder;
    private String amqp;
    private String admin;
    private Process process;
    private Path log;
    private int starts;

    Broker(String config) throws Exception {
        this(config, "127.0.0.1:0");
    }

    Broker(String config, String amqp) throws Exception {
        this.amqp = amqp;
        assertNotNull(binary, "set SPILLWAY_BIN to the binary, or give -Dbroker.url=amqp://HOST:PORT");
        folder = Files.createTempDirectory("spillway-jms-");
        Files.writeString(folder.resolve("spillway.toml"), config);
        Runtime.getRuntime().addShutdownHook(new Thread(this::close));
        start();
    }

    /** The broker with default settings. Tests keep apart on it by using names of their own. */
    static synchronized Broker shared() throws Exception {
        if (shared == null) {
            shared = new Broker("");
        }
        shared.assertRunning();
        return shared;
    }

    /** A restart keeps the data and the AMQP port. */
    void start() throws Exception {
        Path logs = Files.createDirectories(Path.of("target", "broker-logs"));
        log = logs.resolve(folder.getFileName() + "-" + ++starts + ".log");
        var builder = new ProcessBuilder(binary, "serve", "--config=" + folder.resolve("spillway.toml"));
        builder.command().add("--data-dir=" + folder.resolve("data"));
        builder.command().add("--amqp=" + amqp);
        builder.command().add("--stomp=127.0.0.1:0");
        builder.command().add("--admin=127.0.0.1:0");
        builder.environment().keySet().removeIf(name -> name.startsWith("SPILLWAY_"));
        process = builder.redirectError(log.toFile()).start();
        Wait.until("the broker to be ready", () -> {
            assertRunning();
            return READY.matcher(Files.readString(log)).find();
        });
        amqp = listener("AMQP");
        admin = listener("admin API");
    }

    /** The broker notices by itself that its file has changed. */
    void reconfigure(String config) throws IOException {
        Files.writeString(folder.resolve("spillway.toml"), config);
    }

    /** Sends SIGKILL. */
    void kill() {
        process.destroyForcibly().onExit().join();
    }

    /** Sends SIGTERM. */
    void stop() {
        process.destroy();
        assertEquals(0, process.onExit().join().exitValue(), "the status after " + log);
    }

    boolean isLeading() throws IOException {
        String text = Files.readString(log);
        int resigned = Math.max(text.lastIndexOf("no longer leading"), text.lastIndexOf("handing over"));
        return process.isAlive() && text.lastIndexOf("leading the cluster") > resigned;
    }

    @Override
    public void close() {
        if (process != null) {
            kill();
        }
        if (Files.exists(folder)) {
            try (var paths = Files.walk(folder)) {
                paths.sorted(Comparator.reverseOrder()).map(Path::toFile).forEach(File::delete);
            } catch (IOException e) {
                throw new IllegalStateException("cannot remove " + folder, e);
            }
        }
    }

    String url() {
        return "amqp://" + amqp;
    }

    JsonObject get(String path) throws Exception {
        return JsonParser.parseString(call("GET", path, Map.of())).getAsJsonObject();
    }

    String call(String method, String path, Map<String, ?> body) throws Exception {
        var request = HttpRequest.newBuilder(URI.create("http://" + admin + "/api/v1/" + path))
                .method(method, body.isEmpty() ? BodyPublishers.noBody() : BodyPublishers.ofString(json(body)))
                .timeout(Duration.ofMillis(Wait.PATIENCE))
                .build();
        var response = HTTP.send(request, BodyHandlers.ofString());
        assertEquals(2, response.statusCode() / 100, method + " " + path + ": " + response.body());
        return response.body();
    }

    private static String json(Object value) {
        return new Gson().toJson(value);
    }

    private void assertRunning() throws IOException {
        if (!process.isAlive()) {
            throw new AssertionError("the broker has stopped:\n" + Files.readString(log));
        }
    }

    private String listener(String name) throws IOException {
        var match = Pattern.compile(name + " listening on (\\S+)").matcher(Files.readString(log));
        assertTrue(match.find(), log + " names no " + name + " listener");
        return match.group(1);
    }
}
