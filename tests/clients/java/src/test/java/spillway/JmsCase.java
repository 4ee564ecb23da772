package spillway;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertNull;

import jakarta.jms.Connection;
import jakarta.jms.Destination;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import jakarta.jms.TextMessage;
import jakarta.jms.Topic;
import java.util.BitSet;
import java.util.Deque;
import java.util.Map;
import java.util.Random;
import java.util.UUID;
import java.util.concurrent.ConcurrentLinkedDeque;
import java.util.stream.IntStream;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.apache.qpid.jms.JmsQueue;
import org.apache.qpid.jms.JmsTopic;
import org.apache.qpid.jms.policy.JmsDefaultMessageIDPolicy;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.messaginghub.pooled.jms.JmsPoolConnectionFactory;

/** Gives each test its own names and a session, on the broker at broker.url or else on Spillway. */
abstract class JmsCase {
    static final String NO_PREFETCH = "jms.prefetchPolicy.all=0";

    final String name = "jms-" + UUID.randomUUID();
    final Queue queue = new JmsQueue(name);
    final Queue otherQueue = new JmsQueue(name + "-other");
    final Topic topic = new JmsTopic(name + "-topic");
    String url;
    Connection connection;
    /** Acknowledges automatically. */
    Session session;

    private final Deque<AutoCloseable> opened = new ConcurrentLinkedDeque<>();

    @BeforeEach
    final void open() throws Exception {
        url = brokerUrl();
        connection = connect();
        session = connection.createSession();
    }

    @AfterEach
    final void closeAll() throws Exception {
        while (!opened.isEmpty()) {
            opened.pop().close();
        }
    }

    String brokerUrl() throws Exception {
        String given = System.getProperty("broker.url");
        return given != null ? given : Broker.shared().url();
    }

    <T extends AutoCloseable> T closeLater(T resource) {
        opened.push(resource);
        return resource;
    }

    JmsConnectionFactory factory(String... options) {
        String separator = url.contains("?") ? "&" : "?";
        var factory = new JmsConnectionFactory(options.length == 0 ? url : url + separator + String.join("&", options));
        factory.setRequestTimeout(Wait.PATIENCE);
        factory.setSendTimeout(Wait.PATIENCE);
        factory.setCloseTimeout(Wait.PATIENCE);
        return factory;
    }

    /** A pool of one connection, whose sessions each send everything over one anonymous link. */
    JmsPoolConnectionFactory pool() {
        var pool = new JmsPoolConnectionFactory();
        pool.setConnectionFactory(factory());
        pool.setMaxConnections(1);
        pool.setUseAnonymousProducers(true);
        opened.push(pool::stop);
        return pool;
    }

    Connection connect(String... options) throws JMSException {
        return connect(factory(options));
    }

    Connection connect(JmsConnectionFactory factory) throws JMSException {
        Connection created = closeLater(factory.createConnection());
        created.start();
        return created;
    }

    Session transacted() throws JMSException {
        return connection.createSession(Session.SESSION_TRANSACTED);
    }

    TextMessage text(String body, Map<String, ?> properties) throws JMSException {
        TextMessage message = session.createTextMessage(body);
        for (var property : properties.entrySet()) {
            message.setObjectProperty(property.getKey(), property.getValue());
        }
        return message;
    }

    void send(Destination destination, Message message) throws JMSException {
        try (var producer = session.createProducer(destination)) {
            producer.send(message);
        }
    }

    /** Sends to the test's queue with this AMQP value as the message id. */
    void sendWithId(Object id, Message message) throws JMSException {
        var factory = factory();
        ((JmsDefaultMessageIDPolicy) factory.getMessageIDPolicy()).setMessageIDBuilder((producer, sequence) -> id);
        connect(factory).createSession().createProducer(queue).send(message);
    }

    void send(Destination destination, String... bodies) throws JMSException {
        send(session, destination, bodies);
    }

    static void send(Session from, Destination destination, String... bodies) throws JMSException {
        try (var producer = from.createProducer(destination)) {
            for (String body : bodies) {
                producer.send(from.createTextMessage(body));
            }
        }
    }

    static Message receive(MessageConsumer consumer) throws JMSException {
        Message message = consumer.receive(Wait.PATIENCE);
        assertNotNull(message, "gave up waiting for a message");
        return message;
    }

    /** Receives these texts in order, and returns the last message. */
    static Message expect(MessageConsumer consumer, String... bodies) throws JMSException {
        Message message = null;
        for (String body : bodies) {
            message = receive(consumer);
            assertEquals(body, message.getBody(String.class));
        }
        return message;
    }

    /** Receives these texts in order, each on its count-th delivery. */
    static void expectDelivery(MessageConsumer consumer, int count, String... bodies) throws JMSException {
        for (String body : bodies) {
            Message message = expect(consumer, body);
            assertEquals(count, message.getIntProperty("JMSXDeliveryCount"), "delivery count of " + body);
            assertEquals(count > 1, message.getJMSRedelivered(), "redelivered flag of " + body);
        }
    }

    /** Needs no waiting: before it returns null, receiveNoWait has the broker confirm that it has nothing. */
    static void expectOnly(MessageConsumer consumer, String... bodies) throws JMSException {
        expect(consumer, bodies);
        assertNull(consumer.receiveNoWait(), "a message too many");
    }

    /** Consumes all that the queue holds, which must be these texts. */
    void expectOnly(Queue from, String... bodies) throws JMSException {
        try (var consumer = session.createConsumer(from)) {
            expectOnly(consumer, bodies);
        }
    }

    /** Receives the numbers below the count, in any order, and nothing else. */
    static void expectEachNumberOnce(MessageConsumer consumer, int count) throws JMSException {
        var seen = new BitSet();
        for (int i = 0; i < count; i++) {
            int number = Integer.parseInt(receive(consumer).getBody(String.class));
            assertFalse(seen.get(number), () -> number + " came twice");
            seen.set(number);
        }
        assertEquals(count, seen.nextClearBit(0));
        expectOnly(consumer);
    }

    static String[] numbers(int count) {
        return IntStream.range(0, count).mapToObj(Integer::toString).toArray(String[]::new);
    }

    static byte[] noise(int size) {
        byte[] bytes = new byte[size];
        new Random(size).nextBytes(bytes);
        return bytes;
    }

    static Message bytes(Session from, byte[] body) throws JMSException {
        var message = from.createBytesMessage();
        message.writeBytes(body);
        return message;
    }
}
