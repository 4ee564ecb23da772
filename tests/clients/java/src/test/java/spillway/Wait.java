package spillway;

import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;

/** Waiting with a deadline. */
final class Wait {
    /** Only a failing test waits this many milliseconds, so it can be generous to a busy machine. */
    static final long PATIENCE = 20_000;

    interface Task {
        void run() throws Exception;
    }

    private Wait() {}

    static void until(String what, Callable<Boolean> condition) throws Exception {
        long deadline = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(PATIENCE);
        while (!condition.call()) {
            assertTrue(System.nanoTime() < deadline, "gave up waiting for " + what);
            Thread.sleep(5);
        }
    }

    /** Also fails as soon as one of the tasks does, with its exception. */
    static void until(String what, List<Future<Void>> tasks, Callable<Boolean> condition) throws Exception {
        until(what, () -> {
            for (var task : tasks) {
                if (task.isDone()) {
                    task.get();
                }
            }
            return condition.call();
        });
    }

    static <T> T next(BlockingQueue<T> events) throws InterruptedException {
        T event = events.poll(PATIENCE, TimeUnit.MILLISECONDS);
        assertNotNull(event, "gave up waiting for an event");
        return event;
    }

    static Future<Void> inBackground(Task task) {
        var future = new FutureTask<Void>(() -> {
            task.run();
            return null;
        });
        var thread = new Thread(future);
        thread.setDaemon(true);
        thread.start();
        return future;
    }

    static void finish(Future<?> task) throws Exception {
        task.get(PATIENCE, TimeUnit.MILLISECONDS);
    }
}
