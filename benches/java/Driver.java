import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.LongStream;
import org.redisson.Redisson;
import org.redisson.api.RFencedLock;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

/** Redisson behind the line protocol of benches/README.md, for the benchmark and the interop tests. */
public final class Driver {
    /** One Redisson client, and the kind of lock that its setting names. */
    private record Client(String setting, RedissonClient redisson) {
        static Client connect(String setting, String url) {
            Config config = new Config();
            String[] parts = url.split("://");
            if (parts[0].endsWith("+cluster")) {
                config.useClusterServers().addNodeAddress("redis://" + parts[1].split(",")[0]);
            } else {
                config.useSingleServer().setAddress(url);
            }
            if (setting.equals("redisson-tuned")) {
                config.setNettyThreads(1);
            }
            return new Client(setting, Redisson.create(config));
        }

        /** The lock, taken; or null if it stayed busy. */
        RLock lock(String key, long waitMillis) throws InterruptedException {
            if (setting.equals("redisson-fenced")) {
                RFencedLock lock = redisson.getFencedLock(key);
                Long token = lock.tryLockAndGetToken(waitMillis, TimeUnit.MILLISECONDS);
                return token == null ? null : lock;
            }
            RLock lock = setting.equals("redisson-fair") ? redisson.getFairLock(key) : redisson.getLock(key);
            // A lease turns the watchdog off.
            long lease = setting.equals("redisson-tuned") ? 30_000 : -1;
            return lock.tryLock(waitMillis, lease, TimeUnit.MILLISECONDS) ? lock : null;
        }
    }

    /** One `run` command. */
    private static final class Run {
        final String key;
        final long bodyNanos;
        final long waitMillis;
        final String counterKey;
        final CompletableFuture<Long> end = new CompletableFuture<>();
        final AtomicLong entries = new AtomicLong();
        final AtomicLong inTime = new AtomicLong();
        final AtomicLong overlaps = new AtomicLong();
        final AtomicLong timeouts = new AtomicLong();

        Run(String[] words) {
            key = words[2];
            bodyNanos = Long.parseLong(words[4]) * 1000;
            waitMillis = Long.parseLong(words[6]);
            counterKey = words.length > 7 ? words[7] : null;
        }

        /** Locks and unlocks until the end, and returns the waits in microseconds. */
        LongStream work(Client client, int task) throws Exception {
            boolean shared = !key.endsWith(":");
            LongStream.Builder waits = LongStream.builder();
            long endsAt = end.get();
            for (long asked = System.nanoTime(), turn = 0; asked < endsAt; asked = System.nanoTime(), turn++) {
                RLock lock = client.lock(shared ? key : key + task + ":" + turn, waitMillis);
                if (lock == null) {
                    timeouts.incrementAndGet();
                    continue;
                }
                long before = entries.get();
                long began = System.nanoTime();
                if (counterKey != null) {
                    var counter = client.redisson().getAtomicLong(counterKey);
                    counter.set(counter.get() + 1);
                }
                if (began < endsAt) {
                    while (System.nanoTime() - began < bodyNanos) {
                        Thread.onSpinWait();
                    }
                    inTime.incrementAndGet();
                }
                if (entries.getAndIncrement() != before && shared) {
                    overlaps.incrementAndGet();
                }
                lock.unlock();
                waits.add((began - asked) / 1000);
            }
            return waits.build();
        }
    }

    private final ExecutorService threads = Executors.newCachedThreadPool();
    private final Map<String, List<Client>> clients = new HashMap<>();
    private RLock held;

    public static void main(String[] args) throws Exception {
        System.setProperty("org.slf4j.simpleLogger.defaultLogLevel", "error");
        Driver driver = new Driver();
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            try {
                System.out.println("= " + driver.obey(line.split(" ")));
            } catch (Exception error) {
                System.out.println("= error " + error.toString().replace('\n', ' '));
            }
        }
        System.exit(0);
    }

    private String obey(String[] words) throws Exception {
        switch (words[0]) {
            case "open":
                List<Client> opened = new ArrayList<>();
                while (opened.size() < Integer.parseInt(words[3])) {
                    opened.add(Client.connect(words[1], words[2]));
                }
                clients.put(words[1], opened);
                return "opened";
            case "close":
                clients.values().stream().flatMap(List::stream).parallel()
                        .forEach(client -> client.redisson().shutdown(0, 5, TimeUnit.SECONDS));
                clients.clear();
                return "closed";
            case "lock":
                held = clients.get(words[1]).get(0).lock(words[2], Long.parseLong(words[3]));
                long locked = epochMicros();
                return held == null ? "busy" : "locked " + locked;
            case "unlock":
                long unlocking = epochMicros();
                held.unlock();
                return "unlocked " + unlocking;
            case "force":
                return "forced " + clients.get(words[1]).get(0).redisson().getLock(words[2]).forceUnlock();
            case "run":
                return run(new Run(words), clients.get(words[1]), Integer.parseInt(words[3]), Long.parseLong(words[5]));
            default:
                throw new IllegalArgumentException("unknown command " + Arrays.toString(words));
        }
    }

    private String run(Run run, List<Client> group, int tasksEach, long millis) throws Exception {
        List<Future<LongStream>> tasks = new ArrayList<>();
        for (int i = 0; i < group.size() * tasksEach; i++) {
            int task = i;
            tasks.add(threads.submit(() -> run.work(group.get(task % group.size()), task)));
        }
        run.end.complete(System.nanoTime() + millis * 1_000_000);
        LongStream.Builder all = LongStream.builder();
        for (Future<LongStream> task : tasks) {
            task.get().forEach(all);
        }
        long[] waits = all.build().sorted().toArray();
        return String.format("ran %s %s %s %s %s %s", run.inTime, waits.length, run.overlaps, run.timeouts,
                waits[waits.length * 99 / 100], waits[waits.length - 1]);
    }

    private static long epochMicros() {
        return ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
    }
}
