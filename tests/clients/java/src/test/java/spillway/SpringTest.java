package spillway;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.ConnectionFactory;
import jakarta.jms.Message;
import jakarta.jms.TextMessage;
import java.util.HashSet;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.junit.jupiter.api.Test;
import org.springframework.jms.core.JmsTemplate;
import org.springframework.jms.listener.DefaultMessageListenerContainer;
import org.springframework.jms.listener.SessionAwareMessageListener;

class SpringTest extends JmsCase {
    private JmsTemplate template(ConnectionFactory factory) {
        var template = new JmsTemplate(factory);
        template.setReceiveTimeout(Wait.PATIENCE);
        return template;
    }

    private DefaultMessageListenerContainer listen(
            ConnectionFactory factory, SessionAwareMessageListener<TextMessage> listener) {
        var container = new DefaultMessageListenerContainer();
        container.setConnectionFactory(factory);
        container.setDestination(queue);
        container.setSessionTransacted(true);
        container.setConcurrentConsumers(3);
        container.setReceiveTimeout(50);
        container.setMessageListener(listener);
        container.setErrorHandler(provoked -> {});
        container.afterPropertiesSet();
        container.start();
        closeLater(container::shutdown);
        return container;
    }

    @Test
    void aTemplateSendsAndReceivesInOrder() {
        var template = template(pool());
        for (String body : numbers(50)) {
            template.convertAndSend(name, body);
        }
        // The template opens and closes a consumer for each message, which returns the rest of its prefetch.
        for (String body : numbers(50)) {
            assertEquals(body, template.receiveAndConvert(name));
        }
    }

    @Test
    void aTemplateGetsRepliesFromAContainer() throws Exception {
        var pool = pool();
        listen(pool, (request, own) -> send(own, request.getJMSReplyTo(), "re: " + request.getText()));
        for (String body : numbers(10)) {
            Message reply = template(pool).sendAndReceive(queue, own -> own.createTextMessage(body));
            assertEquals(
                    "re: " + body, assertInstanceOf(TextMessage.class, reply).getText());
        }
    }

    @Test
    void aTransactedContainerForwardsEachMessageOnceDespiteFailures() throws Exception {
        var pool = pool();
        var template = template(pool);
        template.setSessionTransacted(true);
        Set<String> failed = ConcurrentHashMap.newKeySet();
        var container = listen(pool, (message, own) -> {
            template.convertAndSend(otherQueue, message.getText());
            if (message.getText().endsWith("7") && failed.add(message.getText())) {
                throw new IllegalArgumentException("fails once, after sending");
            }
        });
        send(queue, numbers(200));

        var consumer = session.createConsumer(otherQueue);
        var bodies = new HashSet<String>();
        while (bodies.size() < 200) {
            assertTrue(bodies.add(receive(consumer).getBody(String.class)), "a duplicate");
        }
        container.shutdown();
        assertEquals(20, failed.size());
        expectOnly(consumer);
        expectOnly(queue);
    }
}
