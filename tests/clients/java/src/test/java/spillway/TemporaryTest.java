package spillway;

import static org.junit.jupiter.api.Assertions.assertEquals;

import jakarta.jms.Destination;
import jakarta.jms.Message;
import jakarta.jms.TemporaryQueue;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class TemporaryTest extends JmsCase {
    @ParameterizedTest(name = "queue: {0}, anonymous: {1}")
    @CsvSource({"true, true", "true, false", "false, true", "false, false"})
    void requestAndReply(boolean isQueue, boolean anonymous) throws Exception {
        Destination replies = isQueue ? session.createTemporaryQueue() : session.createTemporaryTopic();
        var consumer = session.createConsumer(replies);
        Message request = session.createTextMessage("ping");
        request.setJMSReplyTo(replies);
        send(queue, request);

        var server = connect().createSession();
        Message received = expect(server.createConsumer(queue), "ping");
        assertEquals(replies, received.getJMSReplyTo());
        Message reply = server.createTextMessage("pong");
        reply.setJMSCorrelationID(received.getJMSMessageID());
        if (anonymous) {
            server.createProducer(null).send(received.getJMSReplyTo(), reply);
        } else {
            server.createProducer(received.getJMSReplyTo()).send(reply);
        }

        assertEquals(request.getJMSMessageID(), expect(consumer, "pong").getJMSCorrelationID());
    }

    @Test
    void aTemporaryQueueOutlivesItsSessionAndConsumers() throws Exception {
        TemporaryQueue temporary;
        try (var own = connection.createSession()) {
            temporary = own.createTemporaryQueue();
            own.createConsumer(temporary).close();
        }
        send(temporary, "a", "b");
        expectOnly(temporary, "a", "b");
    }

    @Test
    void aTemporaryTopicReachesEachCurrentSubscriber() throws Exception {
        var temporary = session.createTemporaryTopic();
        send(temporary, "too early");
        var first = session.createConsumer(temporary);
        var second = session.createConsumer(temporary);
        send(temporary, "a");
        expectOnly(first, "a");
        expectOnly(second, "a");
    }

    @Test
    void deletingOneLeavesTheOthers() throws Exception {
        var kept = session.createTemporaryQueue();
        var deletedQueue = session.createTemporaryQueue();
        var deletedTopic = session.createTemporaryTopic();
        send(kept, "kept");
        send(deletedQueue, "deleted");
        deletedQueue.delete();
        deletedTopic.delete();
        expectOnly(kept, "kept");
    }
}
