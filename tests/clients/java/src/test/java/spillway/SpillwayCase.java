package spillway;

import jakarta.jms.Queue;
import java.util.Map;
import org.junit.jupiter.api.Tag;

/** Tests that need Spillway itself: its settings, its admin API, or behaviour that JMS leaves open. */
@Tag("spillway")
abstract class SpillwayCase extends JmsCase {
    Broker broker;

    Broker broker() throws Exception {
        return Broker.shared();
    }

    @Override
    final String brokerUrl() throws Exception {
        broker = broker();
        return broker.url();
    }

    /** Changes the address settings of this test's queue. */
    void set(Map<String, ?> settings) throws Exception {
        broker.call("PATCH", "address-settings/" + name, settings);
    }

    long queueCount(Queue of, String field) throws Exception {
        return broker.get("queues/" + of.getQueueName()).get(field).getAsLong();
    }

    long addressCount(Queue of, String field) throws Exception {
        return broker.get("addresses/" + of.getQueueName()).get(field).getAsLong();
    }

    void awaitCount(Queue of, String field, long count) throws Exception {
        Wait.until(field + " to be " + count, () -> queueCount(of, field) == count);
    }
}
