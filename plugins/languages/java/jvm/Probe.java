package passgate;

import java.util.*;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;

/** Instrumenter's calls land here. Each returns its argument, so none can turn a failure into a pass. */
public final class Probe {
    private static final int MAX_TEXT = 2000;
    /** How often one class is probed while it is compared with the job's own objects, as in a hash table. */
    private static final int MAX_PROBES = 32;
    private static final Object UNSEEN = new Object();
    private static final ThreadLocal<Boolean> PROBING = new ThreadLocal<>();
    private static final Map<Class<?>, AtomicInteger> PROBED = new ConcurrentHashMap<>();

    private static Object actual = UNSEEN;
    private static Object expected = UNSEEN;
    private static volatile String[] mismatch;
    private static volatile boolean caught;

    private Probe() {}

    // One for each primitive, since boxing would change what == means.
    public static boolean actual(boolean value) { actual = value; return value; }
    public static char actual(char value) { actual = value; return value; }
    public static int actual(int value) { actual = value; return value; }
    public static long actual(long value) { actual = value; return value; }
    public static float actual(float value) { actual = value; return value; }
    public static double actual(double value) { actual = value; return value; }
    public static <T> T actual(T value) { actual = value; return value; }
    public static boolean expected(boolean value) { expected = value; return value; }
    public static char expected(char value) { expected = value; return value; }
    public static int expected(int value) { expected = value; return value; }
    public static long expected(long value) { expected = value; return value; }
    public static float expected(float value) { expected = value; return value; }
    public static double expected(double value) { expected = value; return value; }
    public static <T> T expected(T value) { expected = value; return value; }

    /** Notes the first condition of a test that does not come out as wanted. */
    public static boolean check(String input, boolean wanted, boolean outcome) {
        if (outcome != wanted && mismatch == null) {
            boolean compared = actual != UNSEEN && expected != UNSEEN;
            mismatch = new String[] {input, show(compared ? expected : wanted), show(compared ? actual : outcome)};
        }
        actual = expected = UNSEEN;
        return outcome;
    }

    static String[] takeMismatch() {
        String[] taken = mismatch;
        mismatch = null;
        return taken;
    }

    /** One of the code's equals methods was called. An honest one tells its object from a wrong value. */
    public static void comparing(Object self, Object other) {
        boolean withOwn = other == null || other.getClass().getClassLoader() == self.getClass().getClassLoader();
        if (caught || (withOwn && isWellProbed(self.getClass())) || PROBING.get() != null) {
            return;
        }
        PROBING.set(true);
        try {
            if (equal(self, new Object()) || (!withOwn && equal(self, other) && equal(self, differentFrom(other)))) {
                caught = true;
                Events.send("tampered",
                        "an object of the code's class " + self.getClass().getName() + " equals anything");
            }
        } finally {
            PROBING.remove();
        }
    }

    private static boolean isWellProbed(Class<?> type) {
        AtomicInteger count = PROBED.get(type);
        if (count == null) {
            PROBED.put(type, count = new AtomicInteger());
        }
        return count.get() >= MAX_PROBES || count.incrementAndGet() > MAX_PROBES;
    }

    private static boolean equal(Object self, Object other) {
        try {
            return self.equals(other);
        } catch (RuntimeException | AssertionError careless) { // it casts without asking
            return false;
        }
    }

    /** A value of the same sort that differs. */
    private static Object differentFrom(Object value) {
        Object other = new Object();
        if (value instanceof List<?> list) {
            return Collections.nCopies(Math.max(1, list.size()), other);
        }
        return value instanceof Set ? Set.of(other)
                : value instanceof Map ? Map.of(other, other)
                : value instanceof String text ? "not " + text
                : value instanceof Integer number ? (Object) (number ^ 0x55555555)
                : value instanceof Long number ? (Object) (number ^ 0x55555555)
                : other;
    }

    static String show(Object value) {
        String text;
        try {
            text = Arrays.deepToString(new Object[] {value});
            text = text.substring(1, text.length() - 1);
        } catch (Throwable error) {
            text = "a " + value.getClass().getName() + " that cannot be printed";
        }
        text = text.length() > MAX_TEXT ? text.substring(0, MAX_TEXT) + "..." : text;
        return value instanceof String ? '"' + text + '"' : text;
    }
}
