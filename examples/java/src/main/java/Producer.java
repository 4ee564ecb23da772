import com.google.gson.JsonParser;
import jakarta.jms.JMSContext;
import jakarta.jms.JMSProducer;
import jakarta.jms.Queue;
import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse.BodyHandlers;
import org.apache.qpid.jms.JmsConnectionFactory;

/** Sends the first COUNT orders, each exactly once, however often it is killed and started again. */
public final class Producer {
    private static final String PRODUCER_ID = "shop";

    public static void main(String[] args) throws IOException, InterruptedException {
        if (args.length != 1) {
            System.err.println("usage: Producer COUNT");
            System.exit(2);
        }
        long count = Long.parseLong(args[0]);

        try (JMSContext context = new JmsConnectionFactory(Broker.AMQP).createContext()) {
            Queue orders = context.createQueue("orders");
            JMSProducer producer = context.createProducer().setProperty("producer_id", PRODUCER_ID);
            for (long sequence = nextSequence(); sequence < count; sequence++) {
                // A number must always stand for the same body: that is how the broker knows a resend.
                String order = "order " + sequence;
                producer.setProperty("producer_sequence", sequence).send(orders, order);
                System.out.println("sent " + order);
            }
        }
    }

    /** The broker remembers how far this producer has come, so it needs no state of its own. */
    private static long nextSequence() throws IOException, InterruptedException {
        var uri = URI.create(Broker.API + "/addresses/orders/producers/" + PRODUCER_ID);
        var response =
                HttpClient.newHttpClient().send(HttpRequest.newBuilder(uri).build(), BodyHandlers.ofString());
        if (response.statusCode() == 404) {
            return 0;
        }
        if (response.statusCode() != 200) {
            throw new IOException(uri + " answered " + response.body());
        }
        var producer = JsonParser.parseString(response.body()).getAsJsonObject();
        return producer.get("next_sequence").getAsLong();
    }
}
