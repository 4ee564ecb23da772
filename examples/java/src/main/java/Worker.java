import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSContext;
import jakarta.jms.Queue;
import java.util.Map;
import org.apache.qpid.jms.JmsConnectionExtensions;
import org.apache.qpid.jms.JmsConnectionFactory;

/** Turns each order into exactly one invoice. Runs until it is stopped, or a newer worker takes its place. */
public final class Worker {
    public static void main(String[] args) {
        var factory = new JmsConnectionFactory(Broker.AMQP);
        // This closes any older connection with the id, and takes back the orders that it held.
        factory.setExtension(
                JmsConnectionExtensions.AMQP_OPEN_PROPERTIES.toString(),
                (connection, uri) -> Map.of("transactional-id", "billing"));

        try (JMSContext context = factory.createContext(JMSContext.SESSION_TRANSACTED)) {
            JMSConsumer orders = context.createConsumer(context.createQueue("orders"));
            Queue invoices = context.createQueue("invoices");
            while (true) {
                String invoice = "invoice for " + orders.receiveBody(String.class);

                // Both happen or neither, so after a crash the order is back only if it has no invoice.
                context.createProducer().send(invoices, invoice);
                context.commit();
                System.out.println("committed " + invoice);
            }
        }
    }
}
