package spillway;

import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.Session;
import java.util.List;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.qpid.jms.message.JmsMessageSupport;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class AcknowledgeTest extends JmsCase {
    private static final int NO_ACKNOWLEDGE = 257;
    private static final int INDIVIDUAL_ACKNOWLEDGE = 101;

    private static void settle(Message message, int outcome) throws JMSException {
        message.setIntProperty(JmsMessageSupport.JMS_AMQP_ACK_TYPE, outcome);
        message.acknowledge();
    }

    @ParameterizedTest
    @ValueSource(ints = {Session.AUTO_ACKNOWLEDGE, Session.DUPS_OK_ACKNOWLEDGE, NO_ACKNOWLEDGE})
    void receivingIsEnough(int mode) throws Exception {
        send(queue, "a", "b", "c");
        try (var own = connection.createSession(mode)) {
            expect(own.createConsumer(queue), "a", "b", "c");
        }
        expectOnly(queue);
    }

    @Test
    void clientAcknowledgeCoversAllThatTheSessionReceived() throws Exception {
        send(queue, "a", "b", "c");
        send(otherQueue, "x");
        try (var own = connection.createSession(Session.CLIENT_ACKNOWLEDGE)) {
            expect(own.createConsumer(otherQueue), "x");
            var consumer = own.createConsumer(queue);
            expect(consumer, "a", "b").acknowledge();
            expect(consumer, "c");
        }
        expectDelivery(session.createConsumer(queue), 2, "c");
        expectOnly(otherQueue);
    }

    @Test
    void individualAcknowledgeCoversOneMessage() throws Exception {
        send(queue, "a", "b", "c");
        try (var own = connection.createSession(INDIVIDUAL_ACKNOWLEDGE)) {
            var consumer = own.createConsumer(queue);
            Message middle = expect(consumer, "a", "b");
            expect(consumer, "c");
            middle.acknowledge();
        }
        expectOnly(queue, "a", "c");
    }

    @Test
    void recoverRepeatsWhatIsUnacknowledged() throws Exception {
        send(queue, "a", "b", "c");
        try (var own = connection.createSession(Session.CLIENT_ACKNOWLEDGE)) {
            var consumer = own.createConsumer(queue);
            expect(consumer, "a").acknowledge();
            expect(consumer, "b");
            own.recover();
            expectDelivery(consumer, 2, "b");
            expect(consumer, "c").acknowledge();
        }
        expectOnly(queue);
    }

    @Test
    void closingTheConnectionReturnsWhatIsUnacknowledged() throws Exception {
        send(queue, "a", "b");
        try (var own = connect()) {
            expect(own.createSession(Session.CLIENT_ACKNOWLEDGE).createConsumer(queue), "a", "b");
        }
        expectDelivery(session.createConsumer(queue), 2, "a", "b");
    }

    @Test
    void aListenerThatThrowsGetsTheMessageAgain() throws Exception {
        var bodies = new LinkedBlockingQueue<String>();
        var calls = new AtomicInteger();
        connect(NO_PREFETCH).createSession().createConsumer(queue).setMessageListener(message -> {
            bodies.add(assertDoesNotThrow(() -> message.getBody(String.class)));
            if (calls.incrementAndGet() == 1) {
                throw new IllegalArgumentException("not yet");
            }
        });
        send(queue, "a");
        assertEquals(List.of("a", "a"), List.of(Wait.next(bodies), Wait.next(bodies)));
    }

    @Test
    void releasingCountsNoAttemptAndFailingCountsOne() throws Exception {
        send(queue, "a");
        var consumer = connection.createSession(Session.CLIENT_ACKNOWLEDGE).createConsumer(queue);
        settle(expect(consumer, "a"), JmsMessageSupport.RELEASED);
        Message released = expect(consumer, "a");
        assertFalse(released.getJMSRedelivered());
        settle(released, JmsMessageSupport.MODIFIED_FAILED);
        expectDelivery(consumer, 2, "a");
    }

    @Test
    void anUndeliverableMessageGoesOnlyToOtherConsumers() throws Exception {
        send(queue, "a");
        var consumer = connection.createSession(Session.CLIENT_ACKNOWLEDGE).createConsumer(queue);
        settle(expect(consumer, "a"), JmsMessageSupport.MODIFIED_FAILED_UNDELIVERABLE);
        send(queue, "b");
        expectOnly(consumer, "b");
        expectOnly(queue, "a");
    }

    @Test
    void aRejectedMessageLeavesItsQueue() throws Exception {
        send(queue, "a");
        try (var own = connection.createSession(Session.CLIENT_ACKNOWLEDGE)) {
            settle(expect(own.createConsumer(queue), "a"), JmsMessageSupport.REJECTED);
        }
        expectOnly(queue);
    }

    @Test
    void aPresettledConsumerTakesMessagesForGood() throws Exception {
        send(queue, "a", "b");
        try (var own = connect("jms.presettlePolicy.presettleConsumers=true")) {
            expect(own.createSession(Session.CLIENT_ACKNOWLEDGE).createConsumer(queue), "a", "b");
        }
        expectOnly(queue);
    }
}
