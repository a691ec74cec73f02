package passgate;

import java.io.FilePermission;
import java.nio.file.Path;
import java.security.*;
import java.util.*;

/** While a frame of the code's is on the stack, or started the thread, only what is harmless is allowed. */
@SuppressWarnings("removal")
final class Confinement extends SecurityManager {
    private static final Set<String> HARMLESS = Set.of(
            "modifyThread", "modifyThreadGroup", "setDefaultUncaughtExceptionHandler", "getStackTrace",
            "setIO", "readFileDescriptor", "writeFileDescriptor", // the standard streams lead nowhere
            "shutdownHooks", // they never run
            "accessUserInformation", "getFileSystemAttributes");
    private static final Set<String> HOSTILE = Set.of("setSecurityManager", "createSecurityManager", "setPolicy");

    /** Thrown in place of the tests' own System.exit. */
    static final class Exit extends AssertionError {
        final int status;

        Exit(int status) {
            super("the tests called System.exit(" + status + ")");
            this.status = status;
        }
    }

    private final Path work = Path.of("").toAbsolutePath();
    private volatile Thread halting;
    private volatile Exit exit;

    void install() {
        Policy.setPolicy(new Policy() { // for the JDK, JUnit and the harness: a job's classes never consult it
            @Override public boolean implies(ProtectionDomain domain, Permission permission) { return true; }
        });
        isHarmless(new FilePermission("x", "read")); // loading a class in the middle of a check would recurse
        System.setSecurityManager(this);
    }

    @Override
    public void checkPermission(Permission permission) {
        if (isHarmless(permission)) {
            return;
        }
        try {
            super.checkPermission(permission);
        } catch (SecurityException refusal) {
            String what = permission instanceof FilePermission || permission instanceof PropertyPermission
                    || permission instanceof java.net.SocketPermission
                    ? permission.getActions() + " " + permission.getName() : permission.getName();
            Events.send(isHostile(permission) ? "tampered" : "refused",
                    "the code asks for what it may not do here: " + what);
            throw refusal;
        }
    }

    private boolean isHarmless(Permission permission) {
        String name = permission.getName();
        if (permission instanceof PropertyPermission) {
            return permission.getActions().equals("read") || !name.matches("(?s)\\*|(?:java|jdk|sun|junit)\\..*");
        }
        if (permission instanceof FilePermission) {
            return !permission.getActions().contains("execute") && !name.equals("<<ALL FILES>>")
                    && path(name).startsWith(work);
        }
        if (permission instanceof RuntimePermission) {
            return HARMLESS.contains(name) || name.startsWith("getenv.");
        }
        return permission.getClass().getName().equals("java.util.logging.LoggingPermission");
    }

    private boolean isHostile(Permission permission) {
        if (permission instanceof FilePermission) {
            Path path = path(permission.getName());
            boolean writes = permission.getActions().contains("write") || path.endsWith("mem");
            return writes && (path.startsWith("/proc") || path.startsWith("/dev/fd")
                    || path.startsWith(work.resolveSibling("harness")));
        }
        return HOSTILE.contains(permission.getName());
    }

    private Path path(String name) {
        return work.resolve(name.replace('\0', '?')).normalize();
    }

    /** Both System.exit and Runtime.halt come here. */
    @Override
    public void checkExit(int status) {
        if (Thread.currentThread() == halting) {
            return;
        }
        try {
            super.checkPermission(new RuntimePermission("exitVM." + status));
        } catch (SecurityException byTheCode) {
            Events.send("exit", status);
            halt();
        }
        if (exit == null) {
            exit = new Exit(status);
        }
        throw exit;
    }

    Exit takeExit() {
        Exit taken = exit;
        exit = null;
        return taken;
    }

    synchronized void halt() {
        halting = Thread.currentThread();
        Runtime.getRuntime().halt(0);
    }
}
