package spillway;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import jakarta.jms.InvalidClientIDException;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.Set;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class ConnectionTest extends JmsCase {
    @ParameterizedTest
    @ValueSource(
            strings = {
                "amqp.saslMechanisms=ANONYMOUS",
                "amqp.saslMechanisms=PLAIN&jms.username=guest&jms.password=guest",
                "amqp.saslLayer=false"
            })
    void eachHandshakeWorks(String options) throws Exception {
        send(connect(options).createSession(), queue, "a");
        expectOnly(queue, "a");
    }

    @Test
    void aClientIdBelongsToOneConnectionAtATime() throws Exception {
        try (var owner = connect("jms.clientID=" + name)) {
            var newcomer = closeLater(factory().createConnection());
            assertThrows(InvalidClientIDException.class, () -> newcomer.setClientID(name));
            send(owner.createSession(), queue, "owner");
        }
        send(connect("jms.clientID=" + name).createSession(), queue, "successor");
        expectOnly(queue, "owner", "successor");
    }

    @Test
    void hundredsConnectAtOnce() throws Exception {
        var consumer = session.createConsumer(queue);
        var start = new CyclicBarrier(200);
        var allConnected = new CyclicBarrier(200);
        var clients = new ArrayList<Future<Void>>();
        for (String body : numbers(200)) {
            clients.add(Wait.inBackground(() -> {
                start.await();
                try (var own = connect()) {
                    allConnected.await(Wait.PATIENCE, TimeUnit.MILLISECONDS);
                    send(own.createSession(), queue, body);
                }
            }));
        }
        var bodies = new HashSet<String>();
        for (var client : clients) {
            Wait.finish(client);
            bodies.add(receive(consumer).getBody(String.class));
        }
        assertEquals(Set.of(numbers(200)), bodies);
    }

    @Test
    void sessionsAndLinksComeAndGo() throws Exception {
        for (String body : numbers(100)) {
            try (var own = connection.createSession()) {
                own.createProducer(queue).send(own.createTextMessage(body));
                expect(own.createConsumer(queue), body);
            }
        }
        expectOnly(queue);
    }

    @Test
    void webSocketWorksOnTheSamePort() throws Exception {
        url = url.replaceFirst("^amqp:", "amqpws:");
        var web = connect().createSession();
        send(web, queue, "a");
        expectOnly(queue, "a");
        web.createProducer(queue).send(bytes(web, noise(30_000)));
        assertArrayEquals(noise(30_000), receive(web.createConsumer(queue)).getBody(byte[].class));
    }

    @Test
    void heartbeatsKeepAnIdleConnectionOpen() throws Exception {
        var impatient = connect("amqp.idleTimeout=1000").createSession().createConsumer(queue);
        var producer = session.createProducer(queue);
        producer.setDeliveryDelay(2500);
        producer.send(session.createTextMessage("after the silence"));
        expect(impatient, "after the silence");
    }
}
