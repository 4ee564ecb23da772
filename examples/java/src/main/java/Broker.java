/** Where the broker listens. */
final class Broker {
    static final String AMQP = "amqp://" + System.getenv().getOrDefault("SPILLWAY_AMQP", "127.0.0.1:5672");
    static final String API = "http://" + System.getenv().getOrDefault("SPILLWAY_ADMIN", "127.0.0.1:8161") + "/api/v1";

    private Broker() {}
}
