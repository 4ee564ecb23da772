package spillway;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.DeliveryMode;
import jakarta.jms.Message;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import java.util.Map;
import org.apache.qpid.jms.JmsQueue;
import org.apache.qpid.jms.message.JmsMessageSupport;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class RedeliveryTest extends SpillwayCase {
    private final Queue deadLetters = new JmsQueue("DLQ." + name);

    private void expectMoved(Queue to, String body) throws Exception {
        Message moved = expect(session.createConsumer(to), body);
        assertEquals(name, moved.getObjectProperty("_AMQ_ORIG_ADDRESS"));
        assertEquals(name, moved.getObjectProperty("_AMQ_ORIG_QUEUE"));
        assertEquals(17, moved.getObjectProperty("order"));
        awaitCount(queue, "message_count", 0);
    }

    @Test
    void usedUpAttemptsMakeADeadLetter() throws Exception {
        set(Map.of("max-delivery-attempts", 3));
        send(queue, text("poison", Map.of("order", 17)));
        var tx = transacted();
        var consumer = tx.createConsumer(queue);
        for (int attempt = 1; attempt <= 3; attempt++) {
            expectDelivery(consumer, attempt, "poison");
            tx.rollback();
        }
        expectMoved(deadLetters, "poison");
    }

    @Test
    void rejectingMakesADeadLetterAtOnce() throws Exception {
        send(queue, text("poison", Map.of("order", 17)));
        Message message =
                receive(connection.createSession(Session.CLIENT_ACKNOWLEDGE).createConsumer(queue));
        message.setIntProperty(JmsMessageSupport.JMS_AMQP_ACK_TYPE, JmsMessageSupport.REJECTED);
        message.acknowledge();
        expectMoved(deadLetters, "poison");
    }

    @Test
    void anExpiredMessageCanBeConsumedFromTheExpiryAddress() throws Exception {
        set(Map.of("expiry-address", otherQueue.getQueueName()));
        broker.call("PUT", "queues/" + otherQueue.getQueueName(), Map.of());
        session.createProducer(queue).send(text("stale", Map.of("order", 17)), DeliveryMode.PERSISTENT, 4, 50);
        expectMoved(otherQueue, "stale");
    }

    @Test
    void aRollbackWaitsOutTheRedeliveryDelay() throws Exception {
        set(Map.of("redelivery-delay", 300));
        send(queue, "a");
        var tx = transacted();
        var consumer = tx.createConsumer(queue);
        expect(consumer, "a");
        long start = System.currentTimeMillis();
        tx.rollback();
        expectDelivery(consumer, 2, "a");
        assertTrue(System.currentTimeMillis() - start >= 300, "redelivered early");
    }

    @ParameterizedTest
    @ValueSource(strings = {"consumer", "session", "connection"})
    void aCleanCloseLeavesPrefetchedMessagesUnmarked(String closed) throws Exception {
        send(queue, "a", "b", "c");
        var own = connect();
        var ownSession = own.createSession();
        var consumer = ownSession.createConsumer(queue);
        awaitCount(queue, "delivering_count", 3);
        expect(consumer, "a");
        Map.of("consumer", consumer, "session", ownSession, "connection", own)
                .get(closed)
                .close();
        expectDelivery(session.createConsumer(queue), 1, "b", "c");
    }
}
