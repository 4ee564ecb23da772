package spillway;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.JMSException;
import java.util.List;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

class FailoverTest extends SpillwayCase {
    private static final int MESSAGES = 100_000;
    private static final int BATCH = 100;
    private static final int KILLS = 12;
    /** Leaves work for after the last kill. */
    private static final int MOVES_PER_KILL = MESSAGES / (KILLS + 2);

    private final Mover mover = new Mover(queue, otherQueue, BATCH);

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
                int goal = Math.max(kill * MOVES_PER_KILL, mover.confirmed() + 1);
                Wait.until(goal + " moves", movers, () -> mover.confirmed() >= goal);
                assertTrue(queueCount(queue, "message_count") > 0, "the move ended before kill " + kill);
                broker.kill();
                broker.start();
            }
            Wait.until("an empty source", movers, () -> queueCount(queue, "message_count") == 0);
        } finally {
            mover.stop();
        }
        for (var task : movers) {
            Wait.finish(task);
        }

        assertTrue(addressCount(otherQueue, "paged_messages") > MESSAGES / 2, "the target is not paging");
        assertEquals(MESSAGES, queueCount(otherQueue, "message_count"));
        expectEachNumberOnce(connect().createSession().createConsumer(otherQueue), MESSAGES);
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
        mover.run(connect(new JmsConnectionFactory("failover:(" + url + ")?" + options)));
    }
}
