package spillway;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;

/** Three nodes that advertise their AMQP ports. */
final class Cluster implements AutoCloseable {
    /** Connections come from 127.0.0.1, so none can take the port of a node that is down. */
    private static final String HOST = "127.0.0.2";

    private final List<Broker> nodes = new ArrayList<>();

    void start(Path folder) throws Exception {
        Path secret =
                Files.writeString(folder.resolve("secret"), UUID.randomUUID().toString());
        List<String> addresses = freeAddresses(6);
        String config = "[cluster]\nsecret-file = '%s'\n".formatted(secret);
        for (int node = 0; node < 3; node++) {
            config += "nodes.n%d = { advertise = '%s', peer = '%s' }\n"
                    .formatted(node, addresses.get(node), addresses.get(3 + node));
        }
        for (int node = 0; node < 3; node++) {
            nodes.add(new Broker(config + "node = 'n%d'\n".formatted(node), addresses.get(node)));
        }
        awaitAll();
    }

    /** A node is ready before it has joined. Until it has, the loss of another may be that of the quorum. */
    void awaitAll() throws Exception {
        for (var node : nodes) {
            Wait.until("every node to follow", () -> isFollowing(node));
        }
    }

    /** It knows a leader, which hears all the nodes. */
    private static boolean isFollowing(Broker node) throws Exception {
        var status = node.get("cluster");
        return !status.get("leader").isJsonNull()
                && status.getAsJsonArray("nodes").asList().stream()
                        .allMatch(it -> it.getAsJsonObject().get("up").getAsBoolean());
    }

    /** Waits until there is one. */
    Broker leader() throws Exception {
        var leaders = new ArrayList<Broker>();
        Wait.until("one leader", () -> {
            leaders.clear();
            for (var node : nodes) {
                if (node.isLeading()) {
                    leaders.add(node);
                }
            }
            return leaders.size() == 1;
        });
        return leaders.get(0);
    }

    Broker follower() throws Exception {
        return nodes.get((nodes.indexOf(leader()) + 1) % nodes.size());
    }

    @Override
    public void close() {
        nodes.forEach(Broker::close);
    }

    /** Each port is held while the rest are found, so that they differ. */
    private static List<String> freeAddresses(int count) throws IOException {
        if (count == 0) {
            return new ArrayList<>();
        }
        try (var socket = new ServerSocket(0, 1, InetAddress.getByName(HOST))) {
            var addresses = freeAddresses(count - 1);
            addresses.add(HOST + ":" + socket.getLocalPort());
            return addresses;
        }
    }
}
