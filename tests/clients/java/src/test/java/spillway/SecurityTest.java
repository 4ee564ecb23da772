package spillway;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.JMSException;
import jakarta.jms.JMSSecurityException;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.qpid.jms.JmsQueue;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Qpid JMS over TLS, with users and permissions. */
@Tag("spillway")
class SecurityTest extends JmsCase {
    private static final Queue OPEN = new JmsQueue("open.q");

    @TempDir
    static Path folder;

    private static String config;
    private Broker broker;
    private String withoutLogin;

    @BeforeAll
    static void makeCertificates() throws Exception {
        var script = new ProcessBuilder("../secure", folder.toString())
                .redirectErrorStream(true)
                .start();
        config = new String(script.getInputStream().readAllBytes());
        assertEquals(0, script.waitFor(), config);
        var trusted = KeyStore.getInstance("PKCS12");
        trusted.load(null, null);
        try (var pem = Files.newInputStream(folder.resolve("ca.pem"));
                var store = Files.newOutputStream(folder.resolve("ca.p12"))) {
            trusted.setCertificateEntry(
                    "ca", CertificateFactory.getInstance("X.509").generateCertificate(pem));
            trusted.store(store, "secret".toCharArray());
        }
    }

    @Override
    String brokerUrl() throws Exception {
        broker = closeLater(new Broker(config));
        withoutLogin = broker.url().replace("amqp:", "amqps:") + "?" + store("trust", "ca.p12");
        return withoutLogin + "&jms.username=ann&jms.password=secret";
    }

    @Test
    void aPasswordLogsIn() throws Exception {
        assertCarriesAMessage(session);
    }

    @Test
    void aClientCertificateLogsIn() throws Exception {
        url = withoutLogin;
        assertCarriesAMessage(
                connect(store("key", "ann.p12"), "amqp.saslMechanisms=EXTERNAL").createSession());
    }

    @Test
    void aWrongOrMissingPasswordIsASecurityException() {
        url = withoutLogin;
        assertThrows(JMSSecurityException.class, () -> connect("jms.username=ann", "jms.password=wrong"));
        assertThrows(JMSSecurityException.class, () -> connect());
    }

    @Test
    void aDenialIsASecurityExceptionAndSparesTheSession() throws Exception {
        var anonymous = session.createProducer(null);
        assertThrows(JMSSecurityException.class, () -> anonymous.send(queue, session.createMessage()));
        assertThrows(JMSSecurityException.class, () -> session.createProducer(queue));
        assertThrows(JMSSecurityException.class, () -> session.createConsumer(queue));
        assertThrows(
                JMSSecurityException.class, () -> session.createBrowser(OPEN).getEnumeration());
        assertThrows(JMSSecurityException.class, session::createTemporaryQueue);
        assertCarriesAMessage(session);
    }

    @Test
    void aPermissionThatIsRemovedClosesItsConsumer() throws Exception {
        var failures = new LinkedBlockingQueue<JMSException>();
        connection.setExceptionListener(failures::add);
        var consumer = session.createConsumer(OPEN);
        consumer.setMessageListener(message -> {});
        broker.reconfigure(config.replace("consume = [\"app\"]", ""));

        String reason = Wait.next(failures).getMessage();
        assertTrue(reason.contains("lacks the permission consume"), reason);
        assertThrows(jakarta.jms.IllegalStateException.class, consumer::getMessageListener);
        session.createProducer(OPEN).send(session.createMessage());
    }

    private static String store(String kind, String file) {
        return "transport.%1$sStoreLocation=%2$s&transport.%1$sStorePassword=secret"
                .formatted(kind, folder.resolve(file));
    }

    private static void assertCarriesAMessage(Session session) throws JMSException {
        String text = "large".repeat(100_000);
        session.createProducer(OPEN).send(session.createTextMessage(text));
        assertEquals(text, session.createConsumer(OPEN).receive(Wait.PATIENCE).getBody(String.class));
    }
}
