package spillway;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertNull;

import jakarta.jms.DeliveryMode;
import jakarta.jms.JMSContext;
import jakarta.jms.Session;
import jakarta.jms.TextMessage;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class ProducerTest extends JmsCase {
    @ParameterizedTest
    @ValueSource(ints = {DeliveryMode.PERSISTENT, DeliveryMode.NON_PERSISTENT})
    void asynchronousSendsCompleteInOrder(int mode) throws Exception {
        var producer = session.createProducer(queue);
        producer.setDeliveryMode(mode);
        var completions = new Completions();
        for (String body : numbers(3000)) {
            producer.send(session.createTextMessage(body), completions);
        }
        for (String body : numbers(3000)) {
            assertEquals(
                    body,
                    assertInstanceOf(TextMessage.class, Wait.next(completions.outcomes))
                            .getText());
        }
        expectOnly(queue, numbers(3000));
    }

    @ParameterizedTest
    @ValueSource(ints = {Session.AUTO_ACKNOWLEDGE, Session.SESSION_TRANSACTED})
    void presettledSendsArrive(int mode) throws Exception {
        var own = connect("jms.presettlePolicy.presettleProducers=true").createSession(mode);
        send(own, queue, numbers(3000));
        if (own.getTransacted()) {
            own.commit();
        }
        expectOnly(queue, numbers(3000));
    }

    @ParameterizedTest
    @ValueSource(ints = {Session.AUTO_ACKNOWLEDGE, Session.SESSION_TRANSACTED})
    void anAnonymousProducerReachesNewQueuesAndTopics(int mode) throws Exception {
        var own = connection.createSession(mode);
        var producer = own.createProducer(null);
        var subscriber = session.createConsumer(topic);
        producer.send(queue, own.createTextMessage("a"));
        producer.send(topic, own.createTextMessage("b"));
        producer.send(otherQueue, own.createTextMessage("c"));
        if (own.getTransacted()) {
            own.commit();
        }
        expectOnly(queue, "a");
        expectOnly(subscriber, "b");
        expectOnly(otherQueue, "c");
    }

    @Test
    void anAnonymousSendToANewTopicIsNotKept() throws Exception {
        session.createProducer(null).send(topic, session.createTextMessage("unheard"));
        var subscriber = session.createConsumer(topic);
        send(topic, "heard");
        expectOnly(subscriber, "heard");
    }

    @Test
    void theSimplifiedApiWorks() {
        var context = closeLater(factory().createContext());
        var tx = closeLater(context.createContext(JMSContext.SESSION_TRANSACTED));
        tx.createProducer().send(queue, "rolled back");
        tx.rollback();
        tx.createProducer().setProperty("n", 1).send(queue, "text").send(queue, Map.<String, Object>of("key", 2));
        tx.commit();
        var consumer = context.createConsumer(queue, "n = 1");
        assertEquals("text", consumer.receiveBody(String.class, Wait.PATIENCE));
        assertEquals(Map.of("key", 2), consumer.receiveBody(Map.class, Wait.PATIENCE));
        assertNull(context.createConsumer(queue).receiveNoWait());
    }
}
