package passgate;

import java.security.*;
import java.util.*;

/** Holds a job's classes, which never touch the disk. The tests' have every permission, and the code's none. */
final class JobLoader extends ClassLoader {
    static final String NAME = "job";

    private final Map<String, byte[]> classes = new HashMap<>();
    private final Set<String> tests = new HashSet<>();
    private final ProtectionDomain trusted;
    private final ProtectionDomain confined = new ProtectionDomain(null, new Permissions());

    JobLoader() {
        super(NAME, getSystemClassLoader());
        super.setDefaultAssertionStatus(true);
        var all = new Permissions();
        all.add(new AllPermission());
        trusted = new ProtectionDomain(null, all);
    }

    void add(String name, boolean isTest, byte[] bytes) {
        classes.put(name, bytes);
        if (isTest) {
            tests.add(name);
        }
    }

    /** Before any of the code runs, so that it cannot define a class of the tests' first. */
    void defineAll() throws ClassNotFoundException {
        for (String name : classes.keySet()) {
            loadClass(name);
        }
    }

    @Override
    protected synchronized Class<?> loadClass(String name, boolean resolve) throws ClassNotFoundException {
        byte[] bytes = classes.get(name);
        if (bytes == null) {
            return super.loadClass(name, resolve);
        }
        Class<?> loaded = findLoadedClass(name);
        return loaded != null ? loaded
                : defineClass(name, bytes, 0, bytes.length, tests.contains(name) ? trusted : confined);
    }

    @Override public void setDefaultAssertionStatus(boolean enabled) { keepAssertions(enabled); }
    @Override public void setPackageAssertionStatus(String name, boolean enabled) { keepAssertions(enabled); }
    @Override public void setClassAssertionStatus(String name, boolean enabled) { keepAssertions(enabled); }
    @Override public void clearAssertionStatus() { keepAssertions(false); }

    private static void keepAssertions(boolean enabled) {
        if (!enabled) {
            Events.send("tampered", "the code tries to turn assertions off");
        }
    }
}
