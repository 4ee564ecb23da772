package spillway;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.Destination;
import jakarta.jms.InvalidDestinationException;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.TemporaryQueue;
import jakarta.jms.TemporaryTopic;
import jakarta.jms.TransactionRolledBackException;
import java.util.Map;
import java.util.concurrent.LinkedBlockingQueue;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class RefusalTest extends SpillwayCase {
    private static final int MAX_MESSAGE_SIZE = 1 << 20;

    @Test
    void aMissingQueueIsRefusedWithoutAutoCreation() throws Exception {
        set(Map.of("auto-create-queues", false));
        var anonymous = session.createProducer(null);
        Message message = session.createTextMessage("a");
        assertThrows(InvalidDestinationException.class, () -> session.createProducer(queue));
        assertThrows(InvalidDestinationException.class, () -> session.createConsumer(queue));
        assertThrows(InvalidDestinationException.class, () -> session.createBrowser(queue)
                .getEnumeration());
        assertThrows(InvalidDestinationException.class, () -> anonymous.send(queue, message));

        broker.call("PUT", "queues/" + name, Map.of());
        anonymous.send(queue, message);
        expectOnly(queue, "a");
    }

    @Test
    void aTransactedSendThatIsRefusedFailsTheCommit() throws Exception {
        set(Map.of("auto-create-queues", false));
        var tx = transacted();
        var anonymous = tx.createProducer(null);
        anonymous.send(otherQueue, tx.createTextMessage("bystander"));
        anonymous.send(queue, tx.createTextMessage("refused"));
        var refusal = assertThrows(TransactionRolledBackException.class, tx::commit);
        assertTrue(refusal.getMessage().contains("amqp:not-found"), refusal.getMessage());
        expectOnly(otherQueue);
    }

    @ParameterizedTest(name = "queue: {0}, by closing its connection: {1}")
    @CsvSource({"true, false", "true, true", "false, false", "false, true"})
    void aTemporaryDestinationThatIsGoneIsNotFound(boolean isQueue, boolean byClosing) throws Exception {
        var owner = connect();
        var own = owner.createSession();
        Destination temporary = isQueue ? own.createTemporaryQueue() : own.createTemporaryTopic();
        // The client itself refuses the deleted object, so use the copy that a reply-to header gives.
        Message request = own.createTextMessage("request");
        request.setJMSReplyTo(temporary);
        send(queue, request);
        Destination replyTo = receive(session.createConsumer(queue)).getJMSReplyTo();
        if (byClosing) {
            owner.close();
        } else if (temporary instanceof TemporaryQueue temporaryQueue) {
            temporaryQueue.delete();
        } else {
            ((TemporaryTopic) temporary).delete();
        }

        var anonymous = session.createProducer(null);
        assertThrows(InvalidDestinationException.class, () -> send(replyTo, "late"));
        assertThrows(InvalidDestinationException.class, () -> anonymous.send(replyTo, session.createMessage()));
    }

    @ParameterizedTest
    @ValueSource(ints = {MAX_MESSAGE_SIZE + 1, 8 * MAX_MESSAGE_SIZE})
    void anOversizedMessageIsRefusedAndTheConnectionLives(int size) throws Exception {
        url = closeLater(new Broker("max-message-size = " + MAX_MESSAGE_SIZE)).url();
        var own = connect().createSession();
        var producer = own.createProducer(queue);
        var refusal = assertThrows(JMSException.class, () -> producer.send(bytes(own, noise(size))));
        assertTrue(refusal.getMessage().contains("amqp:link:message-size-exceeded"), refusal.getMessage());

        byte[] fitting = noise(MAX_MESSAGE_SIZE - 1024);
        own.createProducer(queue).send(bytes(own, fitting));
        assertArrayEquals(fitting, receive(own.createConsumer(queue)).getBody(byte[].class));
    }

    @Test
    void deletingAQueueEndsItsConsumerButNotTheConnection() throws Exception {
        var failures = new LinkedBlockingQueue<JMSException>();
        connection.setExceptionListener(failures::add);
        var doomed = connection.createSession().createConsumer(queue);
        doomed.setMessageListener(message -> {});
        var bystander = session.createConsumer(otherQueue);
        broker.call("DELETE", "queues/" + name, Map.of());

        String failure = Wait.next(failures).getMessage();
        assertTrue(failure.contains("amqp:resource-deleted"), failure);
        assertThrows(jakarta.jms.IllegalStateException.class, doomed::getMessageListener);
        send(otherQueue, "a");
        expectOnly(bystander, "a");
    }
}
