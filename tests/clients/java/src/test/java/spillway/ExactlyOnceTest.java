package spillway;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.Session;
import java.util.Map;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.qpid.jms.JmsConnectionExtensions;
import org.junit.jupiter.api.Test;

class ExactlyOnceTest extends SpillwayCase {
    @Test
    void aResendIsNotStoredAgain() throws Exception {
        send(queue, numbered("a", 0));
        send(queue, numbered("b", 1));
        send(queue, numbered("a", 0));
        expectOnly(queue, "a", "b");
        assertEquals(1, addressCount(queue, "duplicate_count"));
    }

    @Test
    void aGapIsRefusedAndTheProducerLives() throws Exception {
        var producer = session.createProducer(queue);
        producer.send(numbered("a", 0));
        var refusal = assertThrows(JMSException.class, () -> producer.send(numbered("c", 2)));
        assertTrue(refusal.getMessage().contains("the next is 1"), refusal.getMessage());

        producer.send(numbered("b", 1));
        expectOnly(queue, "a", "b");
    }

    @Test
    void aRolledBackSendDoesNotUseUpItsNumber() throws Exception {
        var tx = transacted();
        var producer = tx.createProducer(queue);
        producer.send(numbered("rolled back", 0));
        tx.rollback();
        producer.send(numbered("committed", 0));
        tx.commit();
        expectOnly(queue, "committed");
    }

    @Test
    void aFencedWorkerNeitherCommitsNorFailsOver() throws Exception {
        send(queue, "order");
        url = "failover:(" + url + ")";
        var failures = new LinkedBlockingQueue<JMSException>();
        var older = connectAsWorker();
        older.setExceptionListener(failures::add);
        var zombie = older.createSession(Session.SESSION_TRANSACTED);
        expect(zombie.createConsumer(queue), "order");
        send(zombie, otherQueue, "from the zombie");

        var successor = connectAsWorker().createSession(Session.SESSION_TRANSACTED);
        expect(successor.createConsumer(queue), "order");
        send(successor, otherQueue, "from its successor");
        successor.commit();

        String failure = Wait.next(failures).getMessage();
        assertTrue(failure.contains("amqp:unauthorized-access"), failure);
        assertThrows(JMSException.class, zombie::commit);
        expectOnly(otherQueue, "from its successor");
    }

    private Message numbered(String body, long sequence) throws JMSException {
        return text(body, Map.of("producer_id", "shop", "producer_sequence", sequence));
    }

    private Connection connectAsWorker() throws JMSException {
        var factory = factory();
        factory.setExtension(
                JmsConnectionExtensions.AMQP_OPEN_PROPERTIES.toString(),
                (opening, uri) -> Map.of("transactional-id", name));
        return connect(factory);
    }
}
