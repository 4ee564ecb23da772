package spillway;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.Session;
import jakarta.jms.TransactionRolledBackException;
import java.util.BitSet;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

class FailoverTest extends SpillwayCase {
    private static final int MESSAGES = 100_000;
    private static final int BATCH = 100;
    private static final int KILLS = 12;
    /** Leaves work for after the last kill. */
    private static final int MOVES_PER_KILL = MESSAGES / (KILLS + 2);

    private final AtomicInteger confirmed = new AtomicInteger();
    private volatile boolean done;

    @Override
    Broker broker() throws Exception {
        return closeLater(
                new Broker(
                        """
                [address-settings."#"]
                max-size-bytes = "256KiB"
                page-size-bytes = "1MiB"
                """));
    }

    @Test
    @Timeout(180)
    void everyMessageMovesExactlyOnceAcrossKills() throws Exception {
        fill();
        assertTrue(addressCount(queue, "paged_messages") > MESSAGES / 2, "the source is not paging");
        connection.close();

        var movers = List.of(Wait.inBackground(this::move), Wait.inBackground(this::move));
        try {
            for (int kill = 1; kill <= KILLS; kill++) {
                // At least one commit since the restart, so that each kill hits a connected client.
                int goal = Math.max(kill * MOVES_PER_KILL, confirmed.get() + 1);
                await(movers, goal + " moves", () -> confirmed.get() >= goal);
                assertTrue(queueCount(queue, "message_count") > 0, "the move ended before kill " + kill);
                broker.kill();
                broker.start();
            }
            await(movers, "an empty source", () -> queueCount(queue, "message_count") == 0);
        } finally {
            done = true;
        }
        for (var mover : movers) {
            Wait.finish(mover);
        }

        assertTrue(addressCount(otherQueue, "paged_messages") > MESSAGES / 2, "the target is not paging");
        assertEquals(MESSAGES, queueCount(otherQueue, "message_count"));
        var consumer = connect().createSession().createConsumer(otherQueue);
        var seen = new BitSet();
        for (int i = 0; i < MESSAGES; i++) {
            int number = Integer.parseInt(receive(consumer).getBody(String.class));
            assertFalse(seen.get(number), () -> number + " was moved twice");
            seen.set(number);
        }
        assertEquals(MESSAGES, seen.nextClearBit(0));
        expectOnly(consumer);
    }

    private void fill() throws JMSException {
        var tx = transacted();
        var producer = tx.createProducer(queue);
        for (int i = 0; i < MESSAGES; i++) {
            producer.send(tx.createTextMessage("" + i));
            if (i % 1000 == 0) {
                tx.commit();
            }
        }
        tx.commit();
    }

    private void move() throws JMSException {
        String options = "failover.reconnectDelay=20&failover.useReconnectBackOff=false";
        var own = connect(new JmsConnectionFactory("failover:(" + url + ")?" + options));
        while (!done) {
            try (var tx = own.createSession(Session.SESSION_TRANSACTED)) {
                moveBatches(tx);
            } catch (TransactionRolledBackException interrupted) {
                // Whether or not the commit was stored, its receives and sends went together. The session is replaced
                // because Qpid JMS may not settle what it receives between a reconnect and the failing commit.
            }
        }
    }

    private void moveBatches(Session tx) throws JMSException {
        var consumer = tx.createConsumer(queue);
        var producer = tx.createProducer(otherQueue);
        while (!done) {
            int moved = 0;
            for (Message message; moved < BATCH && (message = consumer.receive(50)) != null; moved++) {
                producer.send(message);
            }
            tx.commit();
            confirmed.addAndGet(moved);
        }
    }

    /** Also fails as soon as a mover does, with its exception. */
    private static void await(List<Future<Void>> movers, String what, Callable<Boolean> condition) throws Exception {
        Wait.until(what, () -> {
            for (var mover : movers) {
                if (mover.isDone()) {
                    mover.get();
                }
            }
            return condition.call();
        });
    }
}
