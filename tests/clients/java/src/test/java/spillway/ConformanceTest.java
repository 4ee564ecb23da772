package spillway;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import jakarta.jms.JMSException;
import jakarta.jms.Message;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;

/** What a JMS program may expect of any broker, but Artemis 2.57 does not do. */
class ConformanceTest extends SpillwayCase {
    @ParameterizedTest(name = "{1}")
    @MethodSource("spillway.MessageTest#ids")
    void aMessageIdOfAnyTypeSelects(Object id, String shown) throws Exception {
        send(queue, "miss");
        sendWithId(id, session.createTextMessage("hit"));
        expectOnly(session.createConsumer(queue, "JMSMessageID = '" + shown + "'"), "hit");
    }

    @Test
    void aBinaryCorrelationIdSelects() throws Exception {
        Message hit = session.createTextMessage("hit");
        hit.setJMSCorrelationIDAsBytes(new byte[] {0, (byte) 0xab});
        send(queue, "miss");
        send(queue, hit);
        expectOnly(session.createConsumer(queue, "JMSCorrelationID = 'ID:AMQP_BINARY:00AB'"), "hit");
    }

    @ParameterizedTest(name = "prefetch {0}")
    @ValueSource(ints = {0, 1, 7})
    void aBrowserWithLittlePrefetchSeesEverything(int prefetch) throws Exception {
        send(queue, numbers(100));
        var own = connect("jms.prefetchPolicy.all=" + prefetch).createSession();
        assertEquals(List.of(numbers(100)), BrowserTest.bodies(own.createBrowser(queue)));
    }

    @Test
    void aRollbackCountsForALargeMessageToo() throws Exception {
        send(queue, bytes(session, noise(5 << 20)));
        var tx = transacted();
        var consumer = tx.createConsumer(queue);
        receive(consumer);
        tx.rollback();
        assertEquals(2, receive(consumer).getIntProperty("JMSXDeliveryCount"));
    }

    @Test
    void unsubscribingFailsWhileAnotherConnectionConsumes() throws Exception {
        var consumer = connect().createSession().createSharedDurableConsumer(topic, name);
        assertThrows(JMSException.class, () -> session.unsubscribe(name));
        send(topic, "a");
        expectOnly(consumer, "a");
    }

    /** The client also applies its AMQP frame limit to each WebSocket frame that it reads. */
    @ParameterizedTest(name = "frames of {0} bytes")
    @ValueSource(ints = {32 << 10, 1 << 20})
    void webSocketCarriesLargeMessages(int frameSize) throws Exception {
        url = url.replaceFirst("^amqp:", "amqpws:");
        var web = connect("amqp.maxFrameSize=" + frameSize).createSession();
        web.createProducer(queue).send(bytes(web, noise(3 << 20)));
        assertArrayEquals(noise(3 << 20), receive(web.createConsumer(queue)).getBody(byte[].class));
    }
}
