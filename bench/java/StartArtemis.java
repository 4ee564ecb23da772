import org.apache.activemq.artemis.core.server.embedded.EmbeddedActiveMQ;

/** Runs Artemis from its jars, given the URL of a broker.xml. */
public class StartArtemis {
  public static void main(String[] args) throws Exception {
    new EmbeddedActiveMQ().setConfigResourcePath(args[0]).start();
    Thread.currentThread().join();
  }
}
