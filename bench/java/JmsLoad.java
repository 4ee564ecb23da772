import jakarta.jms.BytesMessage;
import jakarta.jms.CompletionListener;
import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.Session;
import java.util.ArrayList;
import java.util.List;
import org.apache.qpid.jms.JmsConnectionFactory;

/** Loads a broker through Qpid JMS at its defaults. With one message in flight, sends are synchronous. */
public class JmsLoad {
  public static void main(String[] args) throws Exception {
    Load.serve(JmsLoad::connect);
  }

  private static List<Load.Sender> connect(Load load) throws JMSException {
    for (int index = 0; index < load.consumers; index++) {
      consume(load, index);
    }
    List<Load.Sender> senders = new ArrayList<>();
    for (int index = 0; index < load.producers; index++) {
      senders.add(sender(load));
    }
    return senders;
  }

  private static Session session(Load load) throws JMSException {
    Connection connection = load.own(new JmsConnectionFactory(load.url).createConnection());
    connection.setExceptionListener(load::fail);
    connection.start();
    return connection.createSession(Session.AUTO_ACKNOWLEDGE);
  }

  private static void consume(Load load, int index) throws JMSException {
    Session session = session(load);
    session
        .createConsumer(session.createQueue(load.destination))
        .setMessageListener(
            message -> {
              try {
                load.receive(index, message.getBody(byte[].class));
              } catch (JMSException cause) {
                load.fail(cause);
              }
            });
  }

  private static Load.Sender sender(Load load) throws JMSException {
    Session session = session(load);
    var producer = session.createProducer(session.createQueue(load.destination));
    return (body, done) -> {
      BytesMessage message = session.createBytesMessage();
      message.writeBytes(body);
      if (load.inFlight == 1) {
        producer.send(message);
        done.accept(null);
        return;
      }
      producer.send(
          message,
          new CompletionListener() {
            @Override
            public void onCompletion(Message sent) {
              done.accept(null);
            }

            @Override
            public void onException(Message sent, Exception cause) {
              done.accept(cause);
            }
          });
    };
  }
}
