package spillway;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;

import jakarta.jms.DeliveryMode;
import jakarta.jms.Session;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class TransactionTest extends JmsCase {
    @Test
    void sendsAppearAtCommit() throws Exception {
        var consumer = session.createConsumer(queue);
        var subscriber = session.createConsumer(topic);
        var tx = transacted();
        send(tx, queue, "a", "b");
        send(tx, topic, "c");
        expectOnly(consumer);
        expectOnly(subscriber);
        tx.commit();
        expectOnly(consumer, "a", "b");
        expectOnly(subscriber, "c");
    }

    @Test
    void rollbackAndCloseDiscardSends() throws Exception {
        try (var tx = transacted()) {
            send(tx, queue, "rolled back");
            tx.rollback();
            send(tx, queue, "committed");
            tx.commit();
            send(tx, queue, "left open");
        }
        expectOnly(queue, "committed");
    }

    @Test
    void emptyTransactionsLeaveTheSessionUsable() throws Exception {
        var tx = transacted();
        tx.commit();
        tx.rollback();
        send(tx, queue, "a");
        tx.commit();
        expectOnly(queue, "a");
    }

    @ParameterizedTest(name = "prefetch {0}")
    @ValueSource(ints = {0, 1, 1000})
    void rollbackRedeliversInOrderWithRisingCounts(int prefetch) throws Exception {
        send(queue, "a", "b", "c", "d");
        try (var tx = connect("jms.prefetchPolicy.all=" + prefetch).createSession(Session.SESSION_TRANSACTED)) {
            var consumer = tx.createConsumer(queue);
            for (int count = 1; count <= 3; count++) {
                expectDelivery(consumer, count, "a", "b");
                tx.rollback();
            }
            expectDelivery(consumer, 4, "a", "b");
            expectDelivery(consumer, 1, "c", "d");
            tx.commit();
        }
        expectOnly(queue);
    }

    @Test
    void aMoveHappensWholeOrNotAtAll() throws Exception {
        send(queue, "a");
        try (var tx = transacted()) {
            var consumer = tx.createConsumer(queue);
            var producer = tx.createProducer(otherQueue);
            producer.send(expect(consumer, "a"));
            tx.rollback();
            expectOnly(otherQueue);
            producer.send(expect(consumer, "a"));
            tx.commit();
        }
        expectOnly(queue);
        expectOnly(otherQueue, "a");
    }

    @Test
    void commitCoversAConsumerThatWasClosed() throws Exception {
        send(queue, "a", "b");
        try (var tx = transacted()) {
            try (var consumer = tx.createConsumer(queue)) {
                expect(consumer, "a");
            }
            tx.commit();
        }
        expectOnly(queue, "b");
    }

    @Test
    void rollbackCoversAConsumerThatWasClosed() throws Exception {
        send(queue, "a");
        var tx = transacted();
        try (var consumer = tx.createConsumer(queue)) {
            expect(consumer, "a");
        }
        expectOnly(queue);
        tx.rollback();
        expectDelivery(session.createConsumer(queue), 2, "a");
    }

    @Test
    void closingTheConnectionRollsBack() throws Exception {
        send(queue, "a");
        try (var own = connect()) {
            var tx = own.createSession(Session.SESSION_TRANSACTED);
            tx.createProducer(otherQueue).send(expect(tx.createConsumer(queue), "a"));
        }
        expectDelivery(session.createConsumer(queue), 2, "a");
        expectOnly(otherQueue);
    }

    @Test
    void sessionsOfOneConnectionHaveSeparateTransactions() throws Exception {
        var first = transacted();
        var second = transacted();
        send(first, queue, "first");
        send(second, queue, "second");
        second.commit();
        first.rollback();
        expectOnly(queue, "second");
    }

    @Test
    void aRollbackOnATopicRedeliversToThatSubscriberOnly() throws Exception {
        var tx = transacted();
        var failing = tx.createConsumer(topic);
        var bystander = session.createConsumer(topic);
        send(topic, "a");
        expect(failing, "a");
        tx.rollback();
        expectDelivery(failing, 2, "a");
        expectOnly(bystander, "a");
    }

    @Test
    void aTransactionMayExceedCreditAndPrefetch() throws Exception {
        try (var tx = transacted()) {
            send(tx, queue, numbers(5000));
            tx.commit();
            expect(tx.createConsumer(queue), numbers(5000));
            tx.commit();
        }
        expectOnly(queue);
    }

    @Test
    void aSessionOutlastsTheCoordinatorsFirstCredit() throws Exception {
        var tx = transacted();
        var producer = tx.createProducer(queue);
        for (String body : numbers(1100)) {
            producer.send(tx.createTextMessage(body), DeliveryMode.NON_PERSISTENT, 4, 0);
            tx.commit();
        }
        expectOnly(queue, numbers(1100));
    }

    @Test
    void aLargeMessageSurvivesARollback() throws Exception {
        byte[] body = noise(5 << 20);
        var tx = transacted();
        tx.createProducer(queue).send(bytes(tx, body));
        tx.commit();
        var consumer = tx.createConsumer(queue);
        assertArrayEquals(body, receive(consumer).getBody(byte[].class));
        tx.rollback();
        assertArrayEquals(body, receive(consumer).getBody(byte[].class));
        tx.commit();
    }
}
