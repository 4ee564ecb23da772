package spillway;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.DeliveryMode;
import jakarta.jms.Message;
import jakarta.jms.ResourceAllocationException;
import jakarta.jms.Session;
import jakarta.jms.TextMessage;
import jakarta.jms.TransactionRolledBackException;
import java.util.Collections;
import java.util.Enumeration;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicLong;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class FullAddressTest extends SpillwayCase {
    private void limit(String policy, int messages) throws Exception {
        set(Map.of("address-full-policy", policy, "max-size-messages", messages));
    }

    @ParameterizedTest(name = "anonymous: {0}")
    @ValueSource(booleans = {false, true})
    void failRefusesUntilThereIsRoom(boolean anonymous) throws Exception {
        limit("FAIL", 2);
        send(queue, "a", "b");
        var producer = session.createProducer(anonymous ? null : queue);
        Message message = session.createTextMessage("c");
        Wait.Task send = anonymous ? () -> producer.send(queue, message) : () -> producer.send(message);
        assertThrows(ResourceAllocationException.class, send::run);
        assertEquals(1, addressCount(queue, "rejected_count"));
        expectOnly(queue, "a", "b");
        send.run();
        expectOnly(queue, "c");
    }

    @Test
    void failReachesACompletionListener() throws Exception {
        limit("FAIL", 1);
        var completions = new Completions();
        var producer = session.createProducer(queue);
        producer.send(session.createTextMessage("a"), completions);
        producer.send(session.createTextMessage("b"), completions);
        assertInstanceOf(Message.class, Wait.next(completions.outcomes));
        assertInstanceOf(ResourceAllocationException.class, Wait.next(completions.outcomes));
        expectOnly(queue, "a");
    }

    @ParameterizedTest
    @ValueSource(strings = {"FAIL", "DROP"})
    void aRefusedCommitRollsBack(String policy) throws Exception {
        limit(policy, 1);
        send(queue, "filler");
        send(otherQueue, "a");
        var tx = transacted();
        var consumer = tx.createConsumer(otherQueue);
        var producer = tx.createProducer(queue);
        var subscriber = session.createConsumer(topic);
        producer.send(expect(consumer, "a"));
        send(tx, topic, "bystander");
        // The client wraps the reason for any refused commit in this type.
        var refusal = assertThrows(TransactionRolledBackException.class, tx::commit);
        assertTrue(refusal.getMessage().contains("amqp:resource-limit-exceeded"), refusal.getMessage());
        expectOnly(queue, "filler");
        expectOnly(subscriber);

        Message again = expect(consumer, "a");
        assertTrue(again.getJMSRedelivered());
        producer.send(again);
        tx.commit();
        expectOnly(queue, "a");
        assertEquals(0, queueCount(otherQueue, "message_count"));
    }

    @Test
    void aCommitCountsItsOwnAcknowledgementsAsRoom() throws Exception {
        limit("FAIL", 1);
        send(queue, "a");
        var tx = transacted();
        var consumer = tx.createConsumer(queue);
        expect(consumer, "a");
        send(tx, queue, "b");
        tx.commit();
        expectOnly(consumer, "b");
    }

    @Test
    void dropAcceptsAndDiscards() throws Exception {
        limit("DROP", 2);
        send(queue, "a", "b", "c", "d", "e");
        assertEquals(3, addressCount(queue, "dropped_count"));
        expectOnly(queue, "a", "b");
    }

    @Test
    void pageKeepsEverythingForBrowsersAndConsumers() throws Exception {
        set(Map.of("address-full-policy", "PAGE", "max-size-bytes", "16KiB", "page-size-bytes", "64KiB"));
        send(connect("jms.forceAsyncSend=true").createSession(), queue, numbers(5000));
        awaitCount(queue, "message_count", 5000);
        Wait.until("paging", () -> addressCount(queue, "paged_messages") > 4000);

        Enumeration<?> browsed = session.createBrowser(queue).getEnumeration();
        assertEquals(5000, Collections.list(browsed).size());
        // A drain must wait for the page files, or receiveNoWait would take the queue for empty.
        var consumer = connect(NO_PREFETCH).createSession().createConsumer(queue);
        for (String body : numbers(5000)) {
            assertEquals(
                    body,
                    assertInstanceOf(TextMessage.class, consumer.receiveNoWait(), body)
                            .getText());
        }
        awaitCount(queue, "message_count", 0);
        assertEquals(0, addressCount(queue, "paged_messages"));
    }

    @ParameterizedTest
    @ValueSource(ints = {Session.AUTO_ACKNOWLEDGE, Session.SESSION_TRANSACTED})
    void blockHoldsAProducerButNotItsConnection(int mode) throws Exception {
        limit("BLOCK", 2);
        send(queue, "a", "b");
        var own = connection.createSession(mode);
        var sender = Wait.inBackground(() -> {
            send(own, queue, "c");
            if (own.getTransacted()) {
                own.commit();
            }
        });
        assertThrows(TimeoutException.class, () -> sender.get(300, TimeUnit.MILLISECONDS));
        send(otherQueue, "elsewhere");
        expectOnly(otherQueue, "elsewhere");
        assertEquals(2, queueCount(queue, "message_count"));
        expectOnly(queue, "a", "b", "c");
        Wait.finish(sender);
    }

    /** Non-persistent sends await no outcome, so only credit keeps them from filling the connection. */
    @ParameterizedTest(name = "{0} messages of {1} bytes")
    @CsvSource({"1000, 100000", "200, 1000000"})
    void blockHoldsAFloodButNotItsConnection(int count, int size) throws Exception {
        int limit = 2 << 20;
        set(Map.of("address-full-policy", "BLOCK", "max-size-bytes", limit));
        var own = connection.createSession();
        var producer = own.createProducer(queue);
        producer.setDeliveryMode(DeliveryMode.NON_PERSISTENT);
        byte[] body = noise(size);
        var lastSend = new AtomicLong(System.nanoTime());
        var sender = Wait.inBackground(() -> {
            for (int i = 0; i < count; i++) {
                Message message = bytes(own, body);
                message.setIntProperty("n", i);
                producer.send(message);
                lastSend.set(System.nanoTime());
            }
        });
        Wait.until("the sender to stall", () -> System.nanoTime() - lastSend.get() > 300_000_000);
        Wait.until(
                "a full address",
                () -> broker.get("addresses/" + name).get("blocked").getAsBoolean());

        send(otherQueue, "elsewhere");
        expectOnly(otherQueue, "elsewhere");
        assertTrue(queueCount(queue, "message_count") <= limit / size + 1, "the limit was overrun");
        var consumer = session.createConsumer(queue);
        for (int i = 0; i < count; i++) {
            Message message = receive(consumer);
            assertEquals(i, message.getIntProperty("n"));
            assertArrayEquals(body, message.getBody(byte[].class));
        }
        Wait.finish(sender);
    }

    @Test
    void onAPoolsAnonymousLinkOnlyTheFullAddressWaits() throws Exception {
        limit("BLOCK", 2);
        var pooled = closeLater(pool().createConnection()).createSession();
        var toFull = pooled.createProducer(queue);
        var completions = new Completions();
        for (String body : numbers(20)) {
            toFull.send(pooled.createTextMessage(body), completions);
        }
        // More than one grant of credit, which must be renewed although the first sends still wait.
        var toOther = pooled.createProducer(otherQueue);
        toOther.setDeliveryMode(DeliveryMode.NON_PERSISTENT);
        for (String body : numbers(10_000)) {
            toOther.send(pooled.createTextMessage(body));
        }
        expectOnly(otherQueue, numbers(10_000));
        send(pooled, otherQueue, "confirmed");
        Wait.until("the admitted sends to complete", () -> completions.outcomes.size() >= 2);
        assertEquals(2, completions.outcomes.size());
        assertEquals(2, queueCount(queue, "message_count"));

        expectOnly(queue, numbers(20));
        for (int i = 0; i < 20; i++) {
            assertInstanceOf(Message.class, Wait.next(completions.outcomes));
        }
    }
}
