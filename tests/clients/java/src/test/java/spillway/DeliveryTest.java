package spillway;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.DeliveryMode;
import jakarta.jms.Destination;
import jakarta.jms.Message;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.Semaphore;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class DeliveryTest extends JmsCase {
    @ParameterizedTest(name = "queue: {0}")
    @ValueSource(booleans = {true, false})
    void aDelayedMessageComesOnTimeAndHoldsUpNoOther(boolean isQueue) throws Exception {
        Destination destination = isQueue ? queue : topic;
        var consumer = session.createConsumer(destination);
        var producer = session.createProducer(destination);
        producer.setDeliveryDelay(600_000);
        producer.send(session.createTextMessage("much later"));
        producer.setDeliveryDelay(300);
        Message sent = session.createTextMessage("soon");
        producer.send(sent);

        assertEquals(sent.getJMSDeliveryTime(), expect(consumer, "soon").getJMSDeliveryTime());
        assertTrue(System.currentTimeMillis() >= sent.getJMSDeliveryTime(), "delivered early");
        send(destination, "now");
        expectOnly(consumer, "now");
    }

    @Test
    void anExpiredMessageIsNotDelivered() throws Exception {
        var producer = session.createProducer(queue);
        Message stale = session.createTextMessage("stale");
        producer.send(stale, DeliveryMode.PERSISTENT, 4, 50);
        producer.send(session.createTextMessage("fresh"), DeliveryMode.PERSISTENT, 4, 600_000);
        Wait.until("the expiry time", () -> System.currentTimeMillis() > stale.getJMSExpiration());
        // Otherwise the client would hide a message that the broker let through.
        var trusting = connect("jms.localMessageExpiry=false").createSession();
        expectOnly(trusting.createConsumer(queue), "fresh");
    }

    @Test
    void higherPrioritiesComeFirst() throws Exception {
        var producer = session.createProducer(queue);
        for (String body : List.of("0", "4a", "9a", "4b", "9b", "5")) {
            producer.send(session.createTextMessage(body), DeliveryMode.PERSISTENT, body.charAt(0) - '0', 0);
        }
        expectOnly(queue, "9a", "9b", "5", "4a", "4b", "0");
    }

    @Test
    void aGroupStaysWithOneConsumerUntilItLeaves() throws Exception {
        var own = connect(NO_PREFETCH).createSession();
        var first = own.createConsumer(queue);
        var second = own.createConsumer(queue);
        for (String body : List.of("a1", "b1", "a2", "b2", "a3")) {
            send(queue, text(body, Map.of("JMSXGroupID", body.substring(0, 1))));
        }
        expect(first, "a1");
        expect(second, "b1");
        expect(first, "a2");
        expectOnly(second, "b2");
        first.close();
        expectOnly(second, "a3");
    }

    @Test
    void competingListenersGetEachMessageOnce() throws Exception {
        var received = new LinkedBlockingQueue<Message>();
        for (int i = 0; i < 3; i++) {
            connect().createSession().createConsumer(queue).setMessageListener(received::add);
        }
        send(connect("jms.forceAsyncSend=true").createSession(), queue, numbers(3000));
        var bodies = new HashSet<String>();
        while (bodies.size() < 3000) {
            assertTrue(bodies.add(Wait.next(received).getBody(String.class)), "a duplicate");
        }
        expectOnly(queue);
    }

    /** Each empty receive makes the client drain its link, and wait for the broker's answer. */
    @ParameterizedTest(name = "prefetch {0}, timed: {1}")
    @CsvSource({"0, false", "0, true", "1, false", "1, true"})
    void pollingUnderLoadLosesNothing(int prefetch, boolean timed) throws Exception {
        var own = connect("jms.prefetchPolicy.all=" + prefetch, "amqp.drainTimeout=" + Wait.PATIENCE);
        var consumer = own.createSession().createConsumer(queue);
        // The sender keeps step with the polls, so that half of them find nothing and drains race with arrivals.
        var turns = new Semaphore(0);
        var sender = Wait.inBackground(() -> {
            var producer = session.createProducer(queue);
            for (String body : numbers(500)) {
                turns.acquire(2);
                producer.send(session.createTextMessage(body), DeliveryMode.NON_PERSISTENT, 4, 0);
            }
        });
        int next = 0;
        for (int poll = 0; poll < 1000; poll++) {
            turns.release();
            Message message = timed ? consumer.receive(1) : consumer.receiveNoWait();
            if (message != null) {
                assertEquals("" + next++, message.getBody(String.class));
            }
        }
        Wait.finish(sender);
        expectOnly(consumer, Arrays.copyOfRange(numbers(500), next, 500));
    }
}
