package passgate;

import java.io.*;
import java.lang.reflect.*;
import java.util.*;

/** Runs one job and halts, so that no shutdown hook runs and no thread of the code's lingers. */
final class Harness implements Runnable {
    private static final long STACK_BYTES = 32L << 20;

    private final JobLoader loader = new JobLoader();
    private final Confinement confinement = new Confinement();

    /** The arguments are the path of the judge's channel, and whether there will be JUnit classes. */
    public static void main(String[] arguments) throws IOException {
        Events.open(arguments[0]);
        if (Boolean.parseBoolean(arguments[1])) {
            JUnitRunner.warm(); // javac is still at work
        }
        var harness = new Harness();
        var thread = new Thread(null, harness, "main", STACK_BYTES);
        thread.setContextClassLoader(harness.loader);
        thread.start();
    }

    @Override
    public void run() {
        try {
            var in = new DataInputStream(new BufferedInputStream(new FileInputStream(FileDescriptor.in)));
            confinement.install();
            byte[][] message;
            while (Wire.text((message = Wire.read(in))[0]).equals("class")) {
                loader.add(Wire.text(message[1]), Wire.text(message[2]).equals("tests"), message[3]);
            }
            loader.defineAll();
            Events.send("ready");
            runAll(message);
            Events.send("done");
        } catch (Throwable error) {
            Events.send("crash", Probe.show(error));
        } finally {
            confinement.halt();
        }
    }

    /** After its first field, the plan has the kind and the name of each class to run. */
    private void runAll(byte[][] plan) throws ReflectiveOperationException {
        List<Class<?>> suites = new ArrayList<>();
        for (int i = 1; i < plan.length; i += 2) {
            Class<?> type = loader.loadClass(Wire.text(plan[i + 1]));
            switch (Wire.text(plan[i])) {
                case "suite" -> suites.add(type);
                case "main" -> runMain(type);
                default -> runSteps(type);
            }
        }
        if (!suites.isEmpty()) {
            JUnitRunner.run(suites);
        }
    }

    private void runMain(Class<?> type) throws ReflectiveOperationException {
        String id = type.getSimpleName() + ".main";
        Events.start(id);
        Throwable thrown = call(type.getDeclaredMethod("main", String[].class), new String[0]);
        Confinement.Exit exit = confinement.takeExit();
        if (exit != null) {
            thrown = exit.status == 0 ? null : exit;
        }
        Events.end(id, thrown);
    }

    private void runSteps(Class<?> type) throws ReflectiveOperationException {
        Throwable thrown = call(type.getDeclaredMethod("run", Steps.class), new Steps());
        if (thrown != null) {
            Events.end("setup", thrown);
        }
    }

    private static Throwable call(Method method, Object argument) throws IllegalAccessException {
        method.setAccessible(true);
        try {
            method.invoke(null, argument);
            return null;
        } catch (InvocationTargetException wrapper) {
            return wrapper.getCause();
        } catch (LinkageError error) { // a static initialiser threw
            return error;
        }
    }
}
