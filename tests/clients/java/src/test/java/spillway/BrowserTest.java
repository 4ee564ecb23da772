package spillway;

import static org.junit.jupiter.api.Assertions.assertEquals;

import jakarta.jms.JMSException;
import jakarta.jms.QueueBrowser;
import jakarta.jms.TextMessage;
import java.util.ArrayList;
import java.util.Enumeration;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;

class BrowserTest extends JmsCase {
    static List<String> bodies(QueueBrowser browser) throws JMSException {
        var bodies = new ArrayList<String>();
        for (Enumeration<?> messages = browser.getEnumeration(); messages.hasMoreElements(); ) {
            bodies.add(((TextMessage) messages.nextElement()).getText());
        }
        return bodies;
    }

    @Test
    void browsingShowsEverythingAndTakesNothing() throws Exception {
        send(queue, numbers(30));
        try (var browser = session.createBrowser(queue)) {
            assertEquals(List.of(numbers(30)), bodies(browser));
            assertEquals(List.of(numbers(30)), bodies(browser));
        }
        expectDelivery(session.createConsumer(queue), 1, numbers(30));
    }

    @Test
    void anEmptyQueueShowsNothing() throws Exception {
        assertEquals(List.of(), bodies(session.createBrowser(queue)));
    }

    @Test
    void aSelectorNarrowsTheView() throws Exception {
        for (int i = 0; i < 6; i++) {
            send(queue, text("" + i, Map.of("even", i % 2 == 0)));
        }
        assertEquals(List.of("0", "2", "4"), bodies(session.createBrowser(queue, "even")));
    }

    @Test
    void browsingInATransactionTakesNothing() throws Exception {
        send(queue, "a", "b");
        var tx = transacted();
        assertEquals(List.of("a", "b"), bodies(tx.createBrowser(queue)));
        tx.commit();
        expectOnly(queue, "a", "b");
    }
}
