package spillway;

import static org.junit.jupiter.api.Assertions.assertThrows;

import jakarta.jms.Connection;
import jakarta.jms.InvalidDestinationException;
import jakarta.jms.JMSException;
import jakarta.jms.MessageConsumer;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class SubscriptionTest extends JmsCase {
    private final String clientId = "jms.clientID=" + name;
    /** Unique, since subscriptions without a client id share one namespace. */
    private final String subscription = name + "-sub";

    private Connection client(boolean withId) throws JMSException {
        return withId ? connect(clientId, NO_PREFETCH) : connect(NO_PREFETCH);
    }

    @Test
    void eachSubscriberGetsWhatIsSentWhileItIsThere() throws Exception {
        var early = session.createConsumer(topic);
        send(topic, "a");
        var late = connect().createSession().createConsumer(topic);
        send(topic, "b");
        expectOnly(early, "a", "b");
        expectOnly(late, "b");
    }

    @Test
    void noLocalLeavesOutTheOwnConnection() throws Exception {
        var subscriber = session.createConsumer(topic, null, true);
        send(connection.createSession(), topic, "local");
        send(connect().createSession(), topic, "remote");
        expectOnly(subscriber, "remote");
    }

    @Test
    void durableNoLocalLeavesOutTheOwnClientId() throws Exception {
        try (var first = connect(clientId)) {
            var own = first.createSession();
            own.createDurableConsumer(topic, subscription, null, true).close();
            send(own, topic, "local");
        }
        send(topic, "remote");
        var own = connect(clientId).createSession();
        send(own, topic, "local again");
        expectOnly(own.createDurableConsumer(topic, subscription, null, true), "remote");
    }

    @Test
    void aDurableSubscriptionCollectsWhileAway() throws Exception {
        try (var first = connect(clientId)) {
            var consumer = first.createSession().createDurableConsumer(topic, subscription);
            send(topic, "a");
            expect(consumer, "a");
        }
        send(topic, "b", "c");
        expectOnly(connect(clientId).createSession().createDurableConsumer(topic, subscription), "b", "c");
    }

    @Test
    void clientIdsKeepSubscriptionsOfOneNameApart() throws Exception {
        var first = connect(clientId).createSession().createDurableConsumer(topic, subscription);
        var second = connect(clientId + "-2").createSession().createDurableConsumer(topic, subscription);
        var global = session.createSharedDurableConsumer(topic, subscription);
        send(topic, "a");
        expectOnly(first, "a");
        expectOnly(second, "a");
        expectOnly(global, "a");
    }

    @Test
    void anUnsharedSubscriptionTakesOneConsumer() throws Exception {
        var own = connect(clientId).createSession();
        var consumer = own.createDurableConsumer(topic, subscription);
        assertThrows(JMSException.class, () -> own.createDurableConsumer(topic, subscription));
        send(topic, "a");
        expectOnly(consumer, "a");
    }

    @Test
    void theSameSelectorResumesAndAnotherStartsAfresh() throws Exception {
        var own = connect(clientId).createSession();
        own.createDurableConsumer(topic, subscription, "n > 0", false).close();
        send(topic, text("kept", Map.of("n", 2)));
        try (var same = own.createDurableConsumer(topic, subscription, "n > 0", false)) {
            expectOnly(same, "kept");
        }
        send(topic, text("discarded", Map.of("n", 2)));
        var changed = own.createDurableConsumer(topic, subscription, "n > 1", false);
        send(topic, text("miss", Map.of("n", 1)));
        send(topic, text("hit", Map.of("n", 2)));
        expectOnly(changed, "hit");
    }

    @Test
    void anotherTopicStartsAfresh() throws Exception {
        var own = connect(clientId).createSession();
        own.createDurableConsumer(topic, subscription).close();
        send(topic, "discarded");
        var otherTopic = own.createTopic(name + "-news");
        var changed = own.createDurableConsumer(otherTopic, subscription);
        send(topic, "miss");
        send(otherTopic, "hit");
        expectOnly(changed, "hit");
    }

    @ParameterizedTest(name = "durable: {0}, client id: {1}")
    @CsvSource({"true, true", "true, false", "false, true", "false, false"})
    void sharedConsumersSplitTheMessages(boolean durable, boolean withId) throws Exception {
        Connection first = client(withId);
        var consumers = new ArrayList<MessageConsumer>();
        for (Connection each : List.of(first, first, withId ? first : client(false))) {
            var own = each.createSession();
            consumers.add(
                    durable
                            ? own.createSharedDurableConsumer(topic, subscription)
                            : own.createSharedConsumer(topic, subscription));
        }
        send(topic, numbers(9));
        for (int i = 0; i < 9; i++) {
            expect(consumers.get(i % 3), "" + i);
        }
        for (var consumer : consumers) {
            expectOnly(consumer);
        }
    }

    @ParameterizedTest(name = "client id: {0}")
    @ValueSource(booleans = {true, false})
    void aSharedSubscriptionEndsWithItsLastConsumer(boolean withId) throws Exception {
        var own = client(withId).createSession();
        var first = own.createSharedConsumer(topic, subscription);
        var second = own.createSharedConsumer(topic, subscription);
        send(topic, "a", "discarded");
        first.close();
        expect(second, "a");
        second.close();
        send(topic, "unheard");
        var third = own.createSharedConsumer(topic, subscription);
        send(topic, "b");
        expectOnly(third, "b");
    }

    @ParameterizedTest(name = "client id: {0}")
    @ValueSource(booleans = {true, false})
    void aSharedDurableSubscriptionLastsUntilUnsubscribed(boolean withId) throws Exception {
        try (var first = client(withId)) {
            first.createSession().createSharedDurableConsumer(topic, subscription);
        }
        send(topic, "a", "discarded");
        try (var second = client(withId)) {
            expect(second.createSession().createSharedDurableConsumer(topic, subscription), "a");
        }
        var own = client(withId).createSession();
        own.unsubscribe(subscription);
        expectOnly(own.createSharedDurableConsumer(topic, subscription));
    }

    @Test
    void aSharedSubscriptionInUseKeepsItsSelector() throws Exception {
        var consumer = session.createSharedDurableConsumer(topic, subscription, "n = 1");
        var other = connect().createSession();
        assertThrows(JMSException.class, () -> other.createSharedDurableConsumer(topic, subscription, "n = 2"));
        send(topic, text("a", Map.of("n", 1)));
        expectOnly(consumer, "a");
    }

    @Test
    void unsubscribingDiscardsTheBacklog() throws Exception {
        var own = connect(clientId).createSession();
        own.createDurableConsumer(topic, subscription).close();
        send(topic, "discarded");
        own.unsubscribe(subscription);
        assertThrows(InvalidDestinationException.class, () -> own.unsubscribe(subscription));
        expectOnly(own.createDurableConsumer(topic, subscription));
    }

    @ParameterizedTest(name = "client id: {0}")
    @ValueSource(booleans = {true, false})
    void unsubscribingFromAMissingSubscriptionFails(boolean withId) throws Exception {
        var own = client(withId).createSession();
        assertThrows(InvalidDestinationException.class, () -> own.unsubscribe(subscription));
    }

    @Test
    void unsubscribingFailsWhileInUse() throws Exception {
        var consumer = session.createSharedDurableConsumer(topic, subscription);
        assertThrows(JMSException.class, () -> session.unsubscribe(subscription));
        send(topic, "a");
        expectOnly(consumer, "a");
    }
}
