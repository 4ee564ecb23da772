import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSContext;
import org.apache.qpid.jms.JmsConnectionFactory;

/** Prints the retained orders from START on, and then new ones as they come. Takes none from the queue. */
public final class Replay {
    public static void main(String[] args) {
        if (args.length != 1) {
            System.err.println("usage: Replay START (first, next, an offset or an RFC 3339 time)");
            System.exit(2);
        }

        try (JMSContext context = new JmsConnectionFactory(Broker.AMQP).createContext()) {
            JMSConsumer orders = context.createConsumer(context.createQueue("orders?from-offset=" + args[0]));
            while (true) {
                System.out.println(orders.receiveBody(String.class));
            }
        }
    }
}
