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
import java.util.Queue;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.LongStream;
import org.redisson.Redisson;
import org.redisson.api.RFencedLock;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

/** Redisson behind the line protocol of benches/drivers.md, for the benchmark and the interop tests. */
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

    /** One `run` or `shop` command. */
    private static final class Run {
        final String key;
        final long bodyNanos;
        final long waitMillis;
        final String counterKey;
        final CompletableFuture<Long> end = new CompletableFuture<>();
        final boolean shop;
        /** The running sums of 1, 1/2, 1/3 and so on, one for each of the shop's keys. */
        final double[] popularity;
        final AtomicLongArray entries;
        final AtomicLong sleptNanos = new AtomicLong();
        final AtomicLong inTime = new AtomicLong();
        final AtomicLong overlaps = new AtomicLong();
        final AtomicLong timeouts = new AtomicLong();

        Run(String[] words) {
            key = words[2];
            bodyNanos = Long.parseLong(words[4]) * 1000;
            waitMillis = Long.parseLong(words[6]);
            shop = words[0].equals("shop");
            counterKey = words.length > 7 && !shop ? words[7] : null;
            popularity = new double[shop ? Integer.parseInt(words[7]) : 1];
            Arrays.setAll(popularity, rank -> (rank == 0 ? 0 : popularity[rank - 1]) + 1.0 / (rank + 1));
            entries = new AtomicLongArray(popularity.length);
        }

        int drawRank() {
            double point = ThreadLocalRandom.current().nextDouble(popularity[popularity.length - 1]);
            int found = Arrays.binarySearch(popularity, point);
            return found < 0 ? -found - 1 : found;
        }

        /** Locks and unlocks until the end, and returns the waits in microseconds. */
        LongStream work(Client client, int task) throws Exception {
            boolean shared = !key.endsWith(":");
            LongStream.Builder waits = LongStream.builder();
            long endsAt = end.get();
            for (long asked = System.nanoTime(), turn = 0; asked < endsAt; asked = System.nanoTime(), turn++) {
                int rank = shop ? drawRank() : 0;
                String name = shop ? key + ":" + rank : shared ? key : key + task + ":" + turn;
                RLock lock = client.lock(name, waitMillis);
                if (lock == null) {
                    timeouts.incrementAndGet();
                    continue;
                }
                long before = entries.get(rank);
                long began = System.nanoTime();
                if (counterKey != null) {
                    var counter = client.redisson().getAtomicLong(counterKey);
                    counter.set(counter.get() + 1);
                }
                if (began < endsAt) {
                    for (long left; (left = began + bodyNanos - System.nanoTime()) > 0; ) {
                        if (shop) {
                            LockSupport.parkNanos(left);
                        } else {
                            Thread.onSpinWait();
                        }
                    }
                    if (shop) {
                        sleptNanos.addAndGet(System.nanoTime() - began);
                    }
                    inTime.incrementAndGet();
                }
                if (entries.getAndIncrement(rank) != before && shared) {
                    overlaps.incrementAndGet();
                }
                lock.unlock();
                waits.add((began - asked) / 1000);
            }
            return waits.build();
        }
    }

    /** One `rush` command: each member of the crowd takes the key, and again until the end. */
    private static final class Rush {
        final String key;
        final long endsAt;
        final CountDownLatch asking;
        final CountDownLatch unfinished;
        final Queue<String> entries = new ConcurrentLinkedQueue<>();

        Rush(String key, long millis, int members) {
            this.key = key;
            endsAt = System.nanoTime() + millis * 1_000_000;
            asking = new CountDownLatch(members);
            unfinished = new CountDownLatch(members);
        }

        Void join(Client member) throws InterruptedException {
            asking.countDown();
            do {
                RLock lock = member.lock(key, 60_000);
                if (lock == null) {
                    return null;
                }
                String entry = epochMicros() + " " + epochMicros();
                lock.unlock();
                entries.add(entry);
            } while (System.nanoTime() < endsAt);
            unfinished.countDown();
            return null;
        }
    }

    private static final String CROWD = "crowd";
    /**
     * The fair lock gives each thread a place in the line and a channel of its own, whatever its
     * client. A client for each member would only slow the JVM down.
     */
    private static final int MEMBERS_OF_A_CLIENT = 50;

    private final ExecutorService threads = Executors.newCachedThreadPool();
    private final Map<String, List<Client>> clients = new HashMap<>();
    private RLock held;
    private Rush rush;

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
                List<Callable<Object>> shutdowns = clients.values().stream().flatMap(List::stream).distinct()
                        .map(client -> Executors.callable(() -> client.redisson().shutdown(0, 5, TimeUnit.SECONDS)))
                        .toList();
                threads.invokeAll(shutdowns);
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
            case "gather":
                List<Client> members = new ArrayList<>();
                for (int i = 0; i < Integer.parseInt(words[3]); i++) {
                    members.add(i % MEMBERS_OF_A_CLIENT == 0 ? Client.connect(words[1], words[2]) : members.get(i - 1));
                }
                clients.put(CROWD, members);
                return "gathered";
            case "rush":
                Rush started = new Rush(words[1], Long.parseLong(words[2]), clients.get(CROWD).size());
                clients.get(CROWD).forEach(member -> threads.submit(() -> started.join(member)));
                started.asking.await();
                rush = started;
                return "rushing";
            case "entries":
                rush.unfinished.await(Long.parseLong(words[1]), TimeUnit.MILLISECONDS);
                return "entered " + rush.unfinished.getCount() + " " + String.join(" ", rush.entries);
            case "run", "shop":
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
        String reply = String.format("ran %s %s %s %s %s %s", run.inTime, waits.length, run.overlaps, run.timeouts,
                waits[waits.length * 99 / 100], waits[waits.length - 1]);
        return run.shop ? reply + " " + run.sleptNanos.get() / 1000 : reply;
    }

    private static long epochMicros() {
        return ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
    }
}
