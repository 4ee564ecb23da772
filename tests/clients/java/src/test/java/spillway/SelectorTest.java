package spillway;

import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.DeliveryMode;
import jakarta.jms.Destination;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class SelectorTest extends JmsCase {
    @ParameterizedTest
    @ValueSource(
            strings = {
                "colour = 'red'",
                "colour IN ('red', 'green') AND NOT (weight > 10)",
                "weight * 2 + 1 BETWEEN 10 AND 20",
                "price < 2.0 OR missing = 1",
                "urgent",
                "code LIKE 'A!_%' ESCAPE '!'",
                "note IS NULL",
                "JMSPriority > 6",
                "JMSDeliveryMode = 'PERSISTENT'",
                "JMSType = 'order'",
                "JMSCorrelationID = 'it''s'",
                "JMSXGroupID = 'group'"
            })
    void aConsumerTakesWhatMatchesAndLeavesTheRest(String selector) throws Exception {
        var producer = session.createProducer(queue);
        Message miss = text(
                "miss",
                Map.of("colour", "blue", "weight", 50, "price", 9.5, "urgent", false, "code", "AB1", "note", "x"));
        producer.send(miss, DeliveryMode.NON_PERSISTENT, 4, 0);
        Message hit = text("hit", Map.of("colour", "red", "weight", (short) 5, "price", 1.5f, "urgent", true));
        hit.setStringProperty("code", "A_1");
        hit.setStringProperty("JMSXGroupID", "group");
        hit.setJMSType("order");
        hit.setJMSCorrelationID("it's");
        producer.send(hit, DeliveryMode.PERSISTENT, 7, 0);

        expectOnly(session.createConsumer(queue, selector), "hit");
        expectOnly(queue, "miss");
    }

    @Test
    void aSubscriberGetsWhatMatches() throws Exception {
        var subscriber = session.createConsumer(topic, "size = 2");
        send(topic, text("number", Map.of("size", 2L)));
        send(topic, text("other", Map.of("size", 3)));
        send(topic, text("text", Map.of("size", "2")));
        expectOnly(subscriber, "number");
    }

    @Test
    void aMessageIdSelects() throws Exception {
        Message hit = session.createTextMessage("hit");
        send(queue, "miss");
        send(queue, hit);
        expectOnly(session.createConsumer(queue, "JMSMessageID = '" + hit.getJMSMessageID() + "'"), "hit");
    }

    @ParameterizedTest
    @ValueSource(strings = {"ID:plain", "ID:AMQP_UUID:01234567-89ab-cdef-0123-456789abcdef", "ID:AMQP_ULONG:42"})
    void aTypedCorrelationIdSelects(String id) throws Exception {
        Message hit = session.createTextMessage("hit");
        hit.setJMSCorrelationID(id);
        send(queue, "miss");
        send(queue, hit);
        expectOnly(session.createConsumer(queue, "JMSCorrelationID = '" + id + "'"), "hit");
    }

    @ParameterizedTest
    @ValueSource(strings = {"colour = ", "colour = 'red", "a BETWEEN 1", "(a = 1"})
    void theBrokerRefusesAnInvalidSelector(String selector) throws Exception {
        var unchecked = connect("jms.validateSelector=false").createSession();
        for (Destination destination : List.of(queue, topic)) {
            var refusal = assertThrows(JMSException.class, () -> unchecked.createConsumer(destination, selector));
            assertTrue(refusal.getMessage().contains("amqp:invalid-field"), refusal.getMessage());
        }
        send(unchecked, queue, "still usable");
        expectOnly(queue, "still usable");
    }
}
