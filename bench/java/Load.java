import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.BitSet;
import java.util.Deque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;
import java.util.zip.CRC32C;

/**
 * One run of what {@code spillway perf} does, for a Java client: sends, verifies and reports.
 *
 * <p>Each line of standard input holds the flags of a run, and is answered by a line of JSON. So
 * one JVM serves many runs, and stays warm.
 */
final class Load {
  interface Sender {
    /** Calls {@code done} with null once the broker has confirmed, or else with the failure. */
    void send(byte[] body, Consumer<Exception> done) throws Exception;
  }

  interface Client {
    /** Starts the consumers, and returns a sender for each producer. */
    List<Sender> connect(Load load) throws Exception;
  }

  /** A checksum of the rest, the producer, its sequence number and the send time. */
  private static final int STAMP_BYTES = 20;

  private static final byte[] NOISE = new byte[2_097_143];

  final Map<String, String> flags = new HashMap<>();
  final String url;
  final String destination;
  final int producers;
  final int consumers;
  final int inFlight;
  final int rate;
  private final int size;
  private final long warmup;
  private final long duration;
  private final long timeout;

  private final Deque<AutoCloseable> resources = new ArrayDeque<>();
  private final AtomicLong sent = new AtomicLong();
  private final Meter confirmed = new Meter();
  private final Meter delivered = new Meter();
  private final BitSet[] seen;
  private final int[][] highest;
  private long duplicated;
  private long reordered;
  private long corrupted;
  private volatile long startedAt;
  private volatile Exception failure;

  static void serve(Client client) throws Exception {
    new Random().nextBytes(NOISE);
    var input = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = input.readLine()) != null; ) {
      System.out.println(new Load(line.split(" ")).run(client));
    }
  }

  private Load(String[] words) {
    for (int i = 0; i < words.length; i += 2) {
      flags.put(words[i], words[i + 1]);
    }
    url = flags.get("--url");
    destination = flags.get("--destination");
    producers = Integer.parseInt(flags.get("--producers"));
    consumers = Integer.parseInt(flags.get("--consumers"));
    inFlight = Integer.parseInt(flags.get("--in-flight"));
    size = Integer.parseInt(flags.get("--size"));
    rate = Integer.parseInt(flags.getOrDefault("--rate", "0"));
    warmup = nanos(flags.get("--warmup"));
    duration = nanos(flags.get("--duration"));
    timeout = nanos(flags.get("--timeout"));
    seen = new BitSet[producers];
    Arrays.setAll(seen, producer -> new BitSet());
    highest = new int[consumers][producers];
  }

  private static long nanos(String millis) {
    return Long.parseLong(millis.replace("ms", "")) * 1_000_000;
  }

  /** Closes the resource when the run ends, the last one first. */
  <T extends AutoCloseable> T own(T resource) {
    resources.push(resource);
    return resource;
  }

  Thread spawn(Callable<?> task) {
    var thread = new Thread(() -> attempt(task));
    thread.start();
    return thread;
  }

  void fail(Exception cause) {
    if (failure == null) {
      failure = cause;
    }
  }

  private void attempt(Callable<?> task) {
    try {
      task.call();
    } catch (Exception cause) {
      fail(cause);
    }
  }

  synchronized void receive(int consumer, byte[] body) {
    var stamp = ByteBuffer.wrap(body);
    if (body.length != size || stamp.getInt() != checksum(body)) {
      corrupted++;
      return;
    }
    int producer = stamp.getInt();
    int sequence = stamp.getInt();
    if (seen[producer].get(sequence)) {
      duplicated++;
      return;
    }
    seen[producer].set(sequence);
    // Competing consumers share a producer's messages, so order holds only for each pair.
    reordered += sequence < highest[consumer][producer] ? 1 : 0;
    highest[consumer][producer] = Math.max(sequence, highest[consumer][producer]);
    delivered.record(stamp.getLong());
  }

  private static int checksum(byte[] body) {
    var crc = new CRC32C();
    crc.update(body, Integer.BYTES, body.length - Integer.BYTES);
    return (int) crc.getValue();
  }

  private String run(Client client) {
    attempt(() -> drive(client.connect(this)));
    for (AutoCloseable resource : resources) {
      try {
        resource.close();
      } catch (Exception cause) {
        fail(cause);
      }
    }
    return report();
  }

  private Void drive(List<Sender> senders) throws InterruptedException {
    startedAt = System.nanoTime();
    List<Thread> threads = new ArrayList<>();
    for (Sender sender : senders) {
      int producer = threads.size();
      threads.add(spawn(() -> produce(producer, sender)));
    }
    for (Thread thread : threads) {
      thread.join();
    }
    while (failure == null && Math.min(confirmed.total, delivered.total) < sent.get()) {
      long progressAt = Math.max(startedAt, Math.max(confirmed.latest, delivered.latest));
      if (System.nanoTime() - progressAt > timeout) {
        throw new IllegalStateException("confirms or deliveries are missing");
      }
      Thread.sleep(10);
    }
    return null;
  }

  private Void produce(int producer, Sender sender) throws Exception {
    var window = new Semaphore(inFlight);
    var random = new Random();
    for (int sequence = 0; failure == null; sequence++) {
      if (!window.tryAcquire(timeout, TimeUnit.NANOSECONDS)) {
        throw new IllegalStateException("sends are unconfirmed");
      }
      // Latency counts from when a paced message was due, so that a stall cannot hide.
      long index = (long) sequence * producers + producer;
      long sentAt = rate == 0 ? System.nanoTime() : startedAt + index * 1_000_000_000 / rate;
      while (System.nanoTime() < sentAt) {
        LockSupport.parkNanos(sentAt - System.nanoTime());
      }
      if (System.nanoTime() >= startedAt + warmup + duration) {
        break;
      }
      byte[] body = new byte[size];
      ByteBuffer.wrap(body)
          .putInt(0)
          .putInt(producer)
          .putInt(sequence)
          .putLong(sentAt)
          .put(NOISE, random.nextInt(NOISE.length - size), size - STAMP_BYTES)
          .putInt(0, checksum(body));
      sent.incrementAndGet();
      sender.send(
          body,
          cause -> {
            if (cause == null) {
              confirmed.record(sentAt);
            } else {
              fail(cause);
            }
            window.release();
          });
    }
    return null;
  }

  private synchronized String report() {
    String faults =
        "{\"lost\":%s,\"duplicated\":%s,\"reordered\":%s,\"corrupted\":%s}"
            .formatted(sent.get() - delivered.total, duplicated, reordered, corrupted);
    String error =
        failure == null ? "null" : '"' + failure.toString().replaceAll("[\"\\\\\\p{Cntrl}]", " ") + '"';
    return "{\"sent\":%s,\"confirmed\":%s,\"delivered\":%s,\"faults\":%s,\"loss_checked\":%s,\"error\":%s}"
        .formatted(sent, confirmed.json(), delivered.json(), faults, failure == null, error);
  }

  private final class Meter {
    /** Includes the warm-up, unlike the latencies. */
    volatile long total;

    volatile long latest;
    private long[] latencies = new long[1 << 16];
    private int measured;

    synchronized void record(long sentAt) {
      total++;
      latest = System.nanoTime();
      if (latest >= startedAt + warmup) {
        if (measured == latencies.length) {
          latencies = Arrays.copyOf(latencies, measured * 2);
        }
        latencies[measured++] = latest - sentAt;
      }
    }

    synchronized String json() {
      Arrays.sort(latencies, 0, measured);
      double seconds = Math.max(latest - startedAt - warmup, 1) / 1e9;
      String latency =
          "{\"p50\":%s,\"p90\":%s,\"p99\":%s,\"p999\":%s,\"max\":%s}"
              .formatted(micros(0.5), micros(0.9), micros(0.99), micros(0.999), micros(1));
      return "{\"messages\":%s,\"seconds\":%s,\"per_second\":%s,\"megabytes_per_second\":%s,\"latency_us\":%s}"
          .formatted(total, seconds, measured / seconds, measured / seconds * size / 1e6, latency);
    }

    private double micros(double quantile) {
      return latencies[Math.max((int) Math.ceil(quantile * measured) - 1, 0)] / 1e3;
    }
  }
}
