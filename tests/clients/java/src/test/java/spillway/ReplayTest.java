package spillway;

import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.JMSException;
import java.util.Map;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class ReplayTest extends SpillwayCase {
    @BeforeEach
    void consumeHistory() throws Exception {
        set(Map.of("retention-time", "1h"));
        send(queue, "a", "b", "c");
        expectOnly(queue, "a", "b", "c");
    }

    @Test
    void aReplayTakesNothingFromTheQueue() throws Exception {
        var replay = session.createConsumer(session.createQueue(name + "?from-offset=first"));
        send(queue, "d");
        expectOnly(replay, "a", "b", "c", "d");
        expectOnly(queue, "d");
    }

    @Test
    void aDurableReplayResumesWhereItAcknowledged() throws Exception {
        var history = session.createTopic(name + "?from-offset=first");
        try (var first = connect("jms.clientID=" + name)) {
            expect(first.createSession().createDurableConsumer(history, "audit"), "a");
        }
        send(queue, "d");
        var second = connect("jms.clientID=" + name).createSession();
        expectOnly(second.createDurableConsumer(history, "audit"), "b", "c", "d");
    }

    @Test
    void anOffsetOutOfRangeIsRefused() throws Exception {
        var beyond = session.createQueue(name + "?from-offset=4");
        var refusal = assertThrows(JMSException.class, () -> session.createConsumer(beyond));
        assertTrue(refusal.getMessage().contains("offsets 0 to 3"), refusal.getMessage());
    }
}
