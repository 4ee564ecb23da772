package spillway;

import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import jakarta.jms.TransactionRolledBackException;
import java.util.concurrent.atomic.AtomicInteger;

/** Moves texts between two queues in transactions, over connections that fail over. */
final class Mover {
    private final Queue from;
    private final Queue to;
    private final int batch;
    private final AtomicInteger confirmed = new AtomicInteger();
    private volatile boolean done;

    Mover(Queue from, Queue to, int batch) {
        this.from = from;
        this.to = to;
        this.batch = batch;
    }

    /** Leaves out the moves whose commit was stored but not answered. */
    int confirmed() {
        return confirmed.get();
    }

    void stop() {
        done = true;
    }

    /** Runs until it is stopped. Several threads may call it. */
    void run(Connection connection) throws JMSException {
        while (!done) {
            try (var tx = connection.createSession(Session.SESSION_TRANSACTED)) {
                moveBatches(tx);
            } catch (TransactionRolledBackException interrupted) {
                // Whether or not the commit was stored, its receives and sends went together. The session is replaced
                // because Qpid JMS may not settle what it receives between a reconnect and the failing commit.
            }
        }
    }

    private void moveBatches(Session tx) throws JMSException {
        var consumer = tx.createConsumer(from);
        var producer = tx.createProducer(to);
        while (!done) {
            int moved = 0;
            for (Message message; moved < batch && (message = consumer.receive(50)) != null; moved++) {
                // A copy has no producer's number, by which the target could hide a second move.
                producer.send(tx.createTextMessage(message.getBody(String.class)));
            }
            tx.commit();
            confirmed.addAndGet(moved);
        }
    }
}
