import jakarta.jms.Connection;
import java.util.Scanner;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.qpid.jms.JmsConnectionFactory;

/**
 * Sends synchronously through Qpid JMS at its defaults, without a pause. Each line of input is a URL
 * to move to, or empty. The answer is the longest time between two confirms since the last answer,
 * in milliseconds.
 */
public class Gaps {
  /** So many confirms come before each answer, which shows that the gap is over. */
  private static final int CONFIRMS = 100;

  private final AtomicLong confirmed = new AtomicLong();
  private final AtomicLong longest = new AtomicLong();
  private final Thread sender;
  private volatile boolean done;

  private Gaps(String url) {
    sender = new Thread(() -> send(url));
    sender.start();
  }

  public static void main(String[] args) throws InterruptedException {
    Gaps gaps = null;
    for (var input = new Scanner(System.in); input.hasNextLine(); ) {
      String url = input.nextLine();
      if (!url.isEmpty()) {
        if (gaps != null) {
          gaps.done = true;
          gaps.sender.join();
        }
        gaps = new Gaps(url);
      }
      System.out.println(gaps.takeLongest() / 1_000_000);
    }
    System.exit(0);
  }

  private long takeLongest() throws InterruptedException {
    for (long goal = confirmed.get() + CONFIRMS; confirmed.get() < goal; ) {
      Thread.sleep(5);
    }
    return longest.getAndSet(0);
  }

  private void send(String url) {
    try (Connection connection = new JmsConnectionFactory(url).createConnection()) {
      var session = connection.createSession();
      var producer = session.createProducer(session.createQueue("gaps"));
      for (long last = System.nanoTime(); !done; confirmed.incrementAndGet()) {
        producer.send(session.createTextMessage("probe"));
        long now = System.nanoTime();
        longest.accumulateAndGet(now - last, Math::max);
        last = now;
      }
    } catch (Exception error) {
      error.printStackTrace();
      System.exit(1);
    }
  }
}
