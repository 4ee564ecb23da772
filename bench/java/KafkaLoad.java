import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RetriableException;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Loads Kafka through its own client, on a new topic with a partition for each consumer. */
public class KafkaLoad {
  public static void main(String[] args) throws Exception {
    Load.serve(KafkaLoad::connect);
  }

  private static List<Load.Sender> connect(Load load) throws Exception {
    var admin = load.own(Admin.create(settings(load)));
    var topic = new NewTopic(load.destination, load.consumers, (short) 1);
    if (load.flags.containsKey("--sync-every")) {
      topic.configs(Map.of("flush.messages", load.flags.get("--sync-every")));
    }
    admin.createTopics(List.of(topic)).all().get();
    load.own(() -> admin.deleteTopics(List.of(load.destination)).all().get());
    for (int index = 0; index < load.consumers; index++) {
      var partition = new TopicPartition(load.destination, index);
      awaitLeader(admin, partition);
      consume(load, partition);
    }
    List<Load.Sender> senders = new ArrayList<>();
    for (int index = 0; index < load.producers; index++) {
      senders.add(sender(load, index % load.consumers));
    }
    return senders;
  }

  /** A new partition takes a moment to appear, and the retries should not fall into the run. */
  private static void awaitLeader(Admin admin, TopicPartition partition) throws Exception {
    for (int attempt = 0; ; attempt++) {
      try {
        admin.listOffsets(Map.of(partition, OffsetSpec.latest())).all().get();
        return;
      } catch (ExecutionException failure) {
        if (attempt == 500 || !(failure.getCause() instanceof RetriableException)) {
          throw failure;
        }
        Thread.sleep(20);
      }
    }
  }

  private static Map<String, Object> settings(Load load) {
    return new HashMap<>(Map.of("bootstrap.servers", load.url, "enable.metrics.push", false));
  }

  private static Load.Sender sender(Load load, int partition) {
    var settings = settings(load);
    settings.put("acks", "all");
    if (load.inFlight > 1) {
      settings.put("batch.size", 256 * 1024);
    }
    // Lingering fills batches, but would only delay a producer that waits or is paced.
    settings.put("linger.ms", load.inFlight > 1 && load.rate == 0 ? 5 : 0);
    var bytes = new ByteArraySerializer();
    var producer = load.own(new KafkaProducer<>(settings, bytes, bytes));
    producer.partitionsFor(load.destination);
    return (body, done) ->
        producer.send(
            new ProducerRecord<>(load.destination, partition, null, body),
            (stored, failure) -> done.accept(failure));
  }

  /** Offsets are committed as by default: every few seconds, and on closing. */
  private static void consume(Load load, TopicPartition partition) {
    var settings = settings(load);
    settings.put("group.id", "perf");
    // Closing waits for the open fetch. Data ends a fetch at once, so this adds no latency.
    settings.put("fetch.max.wait.ms", 50);
    var bytes = new ByteArrayDeserializer();
    var consumer = load.own(new KafkaConsumer<>(settings, bytes, bytes));
    consumer.assign(List.of(partition));
    consumer.seek(partition, 0);
    consumer.partitionsFor(load.destination);
    var running = new AtomicBoolean(true);
    Thread thread =
        load.spawn(
            () -> {
              while (running.get()) {
                for (var record : consumer.poll(Duration.ofMillis(20))) {
                  load.receive(partition.partition(), record.value());
                }
              }
              return null;
            });
    load.own(
        () -> {
          running.set(false);
          thread.join();
        });
  }
}
