package spillway;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import jakarta.jms.InvalidClientIDException;
import jakarta.jms.JMSException;
import jakarta.jms.Session;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Qpid JMS at its default failover options. It is given only the first leader, and has to learn the other nodes. */
@Tag("spillway")
class ClusterTest extends JmsCase {
    private static final List<Consumer<Broker>> ENDINGS = List.of(Broker::kill, Broker::stop);

    @TempDir
    Path folder;

    private final Cluster cluster = new Cluster();
    private final AtomicInteger sent = new AtomicInteger();
    private volatile boolean done;

    @Override
    String brokerUrl() throws Exception {
        closeLater(cluster).start(folder);
        return "failover:(" + cluster.leader().url() + ")";
    }

    @Test
    void everyMessageMovesExactlyOnceAcrossAKillAndAStop() throws Exception {
        var mover = new Mover(queue, otherQueue, 10);
        var own = connect();
        var producing = Wait.inBackground(this::produce);
        var moving = Wait.inBackground(() -> mover.run(own));
        var tasks = List.of(producing, moving);
        Wait.Task flow = () -> {
            int sends = sent.get() + 30, moves = mover.confirmed() + 30;
            Wait.until("messages to flow", tasks, () -> sent.get() >= sends && mover.confirmed() >= moves);
        };
        try {
            for (var ending : ENDINGS) {
                flow.run();
                var leader = cluster.leader();
                ending.accept(leader);
                flow.run();
                leader.start();
                cluster.awaitAll();
            }
            done = true;
            Wait.finish(producing);
            Wait.until("an empty source", List.of(moving), () -> count(name) == 0);
        } finally {
            done = true;
            mover.stop();
        }
        Wait.finish(moving);

        assertEquals(sent.get(), count(otherQueue.getQueueName()));
        expectEachNumberOnce(session.createConsumer(otherQueue), sent.get());
    }

    @Test
    void aDurableSubscriberKeepsItsClientIdAndItsMessages() throws Exception {
        String clientId = "jms.clientID=" + name;
        var tx = connect(clientId, NO_PREFETCH).createSession(Session.SESSION_TRANSACTED);
        var subscriber = tx.createDurableConsumer(topic, "news");
        for (var ending : ENDINGS) {
            send(topic, "taken", "left");
            expect(subscriber, "taken");
            tx.commit();
            var leader = cluster.leader();
            ending.accept(leader);

            send(topic, "later");
            expectOnly(subscriber, "left", "later");
            tx.commit();
            leader.start();
            cluster.awaitAll();
        }

        url = cluster.follower().url();
        assertThrows(InvalidClientIDException.class, () -> connect(clientId));
    }

    /** The client sends again what was not confirmed, and the number lets the broker leave that out. */
    private void produce() throws JMSException {
        var producer = session.createProducer(queue);
        for (long number = 0; !done; number = sent.incrementAndGet()) {
            producer.send(text("" + number, Map.of("producer_id", name, "producer_sequence", number)));
        }
    }

    private long count(String of) throws Exception {
        return cluster.leader().get("queues/" + of).get("message_count").getAsLong();
    }
}
