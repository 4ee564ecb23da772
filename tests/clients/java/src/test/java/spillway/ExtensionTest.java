package spillway;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.Map;
import org.junit.jupiter.api.Test;

/** What JMS leaves open, and the properties that programs ported from Artemis set. */
class ExtensionTest extends SpillwayCase {
    @Test
    void aDuplicateIdIsConfirmedButNotStored() throws Exception {
        send(queue, text("first", Map.of("_AMQ_DUPL_ID", "1")));
        send(queue, text("again", Map.of("_AMQ_DUPL_ID", "1")));
        send(queue, text("second", Map.of("_AMQ_DUPL_ID", "2")));
        expectOnly(queue, "first", "second");
    }

    @Test
    void aTransactionLosesOnlyItsDuplicate() throws Exception {
        send(queue, text("first", Map.of("_AMQ_DUPL_ID", "1")));
        var tx = transacted();
        var producer = tx.createProducer(queue);
        producer.send(text("again", Map.of("_AMQ_DUPL_ID", "1")));
        producer.send(text("second", Map.of("_AMQ_DUPL_ID", "2")));
        tx.commit();
        expectOnly(queue, "first", "second");
    }

    @Test
    void aPropertySchedulesDelivery() throws Exception {
        long due = System.currentTimeMillis() + 300;
        send(queue, text("much later", Map.of("_AMQ_SCHED_DELIVERY", due + 600_000)));
        send(queue, text("soon", Map.of("_AMQ_SCHED_DELIVERY", due)));
        expectOnly(queue, "soon");
        assertTrue(System.currentTimeMillis() >= due, "delivered early");
        assertEquals(1, queueCount(queue, "scheduled_count"));
    }

    @Test
    void aLastValueReplacesTheEarlierOne() throws Exception {
        set(Map.of("default-last-value-queue", true));
        send(queue, text("old euro", Map.of("_AMQ_LVQ_NAME", "EUR")));
        send(queue, text("yen", Map.of("_AMQ_LVQ_NAME", "JPY")));
        send(queue, text("new euro", Map.of("_AMQ_LVQ_NAME", "EUR")));
        expectOnly(queue, "yen", "new euro");
    }

    @Test
    void aQueueAndATopicWithOneNameStayApart() throws Exception {
        var namesake = session.createTopic(name);
        var subscriber = session.createConsumer(namesake);
        send(queue, "queued");
        send(namesake, "published");
        expectOnly(queue, "queued");
        expectOnly(subscriber, "published");
    }
}
