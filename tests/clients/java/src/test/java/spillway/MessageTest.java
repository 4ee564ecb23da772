package spillway;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.BytesMessage;
import jakarta.jms.DeliveryMode;
import jakarta.jms.JMSException;
import jakarta.jms.MapMessage;
import jakarta.jms.Message;
import jakarta.jms.MessageEOFException;
import jakarta.jms.ObjectMessage;
import jakarta.jms.StreamMessage;
import jakarta.jms.TextMessage;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.Future;
import java.util.stream.Stream;
import org.apache.qpid.jms.message.JmsMessage;
import org.apache.qpid.proton.amqp.Binary;
import org.apache.qpid.proton.amqp.UnsignedLong;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.NullAndEmptySource;
import org.junit.jupiter.params.provider.ValueSource;

class MessageTest extends JmsCase {
    private Message roundTrip(Message message) throws JMSException {
        send(queue, message);
        try (var consumer = session.createConsumer(queue)) {
            return receive(consumer);
        }
    }

    @ParameterizedTest
    @NullAndEmptySource
    @ValueSource(strings = "Grüße, 世界 🌊 \0 end")
    void text(String body) throws Exception {
        Message received = roundTrip(session.createTextMessage(body));
        assertEquals(body, assertInstanceOf(TextMessage.class, received).getText());
    }

    @ParameterizedTest
    @ValueSource(ints = {0, 1, 255, 256, 65_536, 300_000, 3 << 20, 20 << 20})
    void bytesOfAnySize(int size) throws Exception {
        byte[] body = noise(size);
        var received = assertInstanceOf(BytesMessage.class, roundTrip(bytes(session, body)));
        assertEquals(size, received.getBodyLength());
        byte[] read = new byte[size];
        received.readBytes(read);
        assertArrayEquals(body, read);
    }

    @Test
    void map() throws Exception {
        var message = session.createMapMessage();
        message.setInt("count", 7);
        message.setChar("grade", 'é');
        message.setBytes("raw", noise(9));
        var received = assertInstanceOf(MapMessage.class, roundTrip(message));
        assertEquals(7, received.getObject("count"));
        assertEquals('é', received.getObject("grade"));
        assertArrayEquals(noise(9), received.getBytes("raw"));
    }

    @Test
    void stream() throws Exception {
        List<Object> values = List.of(true, 1L << 40, "three", 4.5f);
        var message = session.createStreamMessage();
        for (Object value : values) {
            message.writeObject(value);
        }
        var received = assertInstanceOf(StreamMessage.class, roundTrip(message));
        for (Object value : values) {
            assertEquals(value, received.readObject());
        }
        assertThrows(MessageEOFException.class, received::readObject);
    }

    @ParameterizedTest(name = "AMQP encoding: {0}")
    @ValueSource(booleans = {false, true})
    void object(boolean amqpEncoding) throws Exception {
        var body = new HashMap<>(Map.of("sizes", new ArrayList<>(List.of(1, 2, 3))));
        var message = session.createObjectMessage();
        message.setBooleanProperty("JMS_AMQP_TYPED_ENCODING", amqpEncoding);
        message.setObject(body);
        assertEquals(
                body, assertInstanceOf(ObjectMessage.class, roundTrip(message)).getObject());
    }

    @Test
    void noBody() throws Exception {
        assertEquals(JmsMessage.class, roundTrip(session.createMessage()).getClass());
    }

    @Test
    void propertiesKeepTheirTypes() throws Exception {
        var properties = new HashMap<String, Object>();
        properties.put("aBoolean", true);
        properties.put("aByte", (byte) -1);
        properties.put("aShort", (short) -300);
        properties.put("anInt", 1);
        properties.put("aLong", Long.MIN_VALUE);
        properties.put("aFloat", 1.5f);
        properties.put("aDouble", -2.25);
        properties.put("aString", "1");
        properties.put("aLongString", "é".repeat(5000));
        properties.put("aNull", null);
        Message received = roundTrip(text("body", properties));
        for (var property : properties.entrySet()) {
            assertTrue(received.propertyExists(property.getKey()), property.getKey());
            assertEquals(property.getValue(), received.getObjectProperty(property.getKey()), property.getKey());
        }
    }

    @ParameterizedTest
    @ValueSource(ints = {DeliveryMode.PERSISTENT, DeliveryMode.NON_PERSISTENT})
    void headers(int mode) throws Exception {
        Message sent = text("body", Map.of("JMSXGroupID", "group", "JMSXGroupSeq", 3));
        sent.setJMSCorrelationID("order-17");
        sent.setJMSType("order");
        sent.setJMSReplyTo(topic);
        session.createProducer(queue).send(sent, mode, 7, 600_000);

        Message received = receive(session.createConsumer(queue));
        assertEquals(sent.getJMSMessageID(), received.getJMSMessageID());
        assertEquals(sent.getJMSTimestamp(), received.getJMSTimestamp());
        assertEquals(sent.getJMSExpiration(), received.getJMSExpiration());
        assertEquals("order-17", received.getJMSCorrelationID());
        assertEquals("order", received.getJMSType());
        assertEquals(topic, received.getJMSReplyTo());
        assertEquals(queue, received.getJMSDestination());
        assertEquals(mode, received.getJMSDeliveryMode());
        assertEquals(7, received.getJMSPriority());
        assertEquals("group", received.getStringProperty("JMSXGroupID"));
        assertEquals(3, received.getIntProperty("JMSXGroupSeq"));
        assertEquals(1, received.getIntProperty("JMSXDeliveryCount"));
        assertFalse(received.getJMSRedelivered());
    }

    /** Each kind of AMQP id, and how JMS shows it. */
    static Stream<Arguments> ids() {
        var uuid = UUID.fromString("01234567-89ab-cdef-0123-456789abcdef");
        return Stream.of(
                Arguments.of("ID:plain", "ID:plain"),
                Arguments.of("plain", "ID:AMQP_NO_PREFIX:plain"),
                Arguments.of(uuid, "ID:AMQP_UUID:" + uuid),
                Arguments.of(UnsignedLong.valueOf(42), "ID:AMQP_ULONG:42"),
                Arguments.of(new Binary(new byte[] {0, (byte) 0xab}), "ID:AMQP_BINARY:00AB"));
    }

    @ParameterizedTest(name = "{1}")
    @MethodSource("ids")
    void aMessageIdKeepsItsType(Object id, String shown) throws Exception {
        sendWithId(id, session.createMessage());
        assertEquals(shown, receive(session.createConsumer(queue)).getJMSMessageID());
    }

    @Test
    void absentHeadersStayAbsent() throws Exception {
        var producer = session.createProducer(queue);
        producer.setDisableMessageID(true);
        producer.setDisableMessageTimestamp(true);
        producer.send(session.createTextMessage("bare"));
        Message received = expect(session.createConsumer(queue), "bare");
        assertNull(received.getJMSMessageID());
        assertNull(received.getJMSCorrelationID());
        assertNull(received.getJMSReplyTo());
        assertEquals(0, received.getJMSTimestamp());
        assertEquals(0, received.getJMSExpiration());
    }

    @Test
    void largeMessagesOnTwoSessionsOfAConnectionStayApart() throws Exception {
        var senders = new ArrayList<Future<Void>>();
        var bodies = Map.of(queue, noise(2_000_001), otherQueue, noise(3_000_001));
        bodies.forEach((to, body) -> senders.add(Wait.inBackground(() -> {
            var own = connection.createSession();
            var producer = own.createProducer(to);
            for (int i = 0; i < 3; i++) {
                producer.send(bytes(own, body));
            }
        })));
        var first = session.createConsumer(queue);
        var second = session.createConsumer(otherQueue);
        for (int i = 0; i < 3; i++) {
            assertArrayEquals(bodies.get(queue), receive(first).getBody(byte[].class));
            assertArrayEquals(bodies.get(otherQueue), receive(second).getBody(byte[].class));
        }
        for (var sender : senders) {
            Wait.finish(sender);
        }
    }

    @Test
    void aLargeMessageFitsThroughSmallFrames() throws Exception {
        var small = connect("amqp.maxFrameSize=1024").createSession();
        small.createProducer(queue).send(bytes(small, noise(3 << 20)));
        assertArrayEquals(noise(3 << 20), receive(small.createConsumer(queue)).getBody(byte[].class));
    }
}
