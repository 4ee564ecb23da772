package spillway;

import jakarta.jms.CompletionListener;
import jakarta.jms.Message;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;

/** Collects how asynchronous sends ended: the message if it was accepted, or else the exception. */
final class Completions implements CompletionListener {
    final BlockingQueue<Object> outcomes = new LinkedBlockingQueue<>();

    @Override
    public void onCompletion(Message message) {
        outcomes.add(message);
    }

    @Override
    public void onException(Message message, Exception exception) {
        outcomes.add(exception);
    }
}
