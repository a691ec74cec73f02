package passgate;

import java.io.*;
import java.util.*;

/** What the judge is told. The channel is a private field, and its path is one that the code may not open. */
final class Events {
    private static final int MAX_CAUSES = 4;
    private static final int MAX_FRAMES = 40;
    private static final int MAX_REFUSALS = 100;

    private static OutputStream channel;
    private static int refusals;

    static void open(String path) throws IOException {
        channel = new FileOutputStream(path);
    }

    static void send(Object... fields) {
        if (!fields[0].equals("refused") || refusals++ < MAX_REFUSALS) {
            Wire.write(channel, fields);
        }
    }

    static void start(String id) {
        Probe.takeMismatch();
        send("start", id);
    }

    /** A failure has its input, expected and actual value, and then the kind, text and frames of each cause. */
    static void end(String id, Throwable thrown) {
        if (thrown == null) {
            send("passed", id);
            return;
        }
        List<Object> fields = new ArrayList<>(List.of("failed", id));
        String[] mismatch = Probe.takeMismatch();
        fields.addAll(Arrays.asList(mismatch != null ? mismatch : new String[] {"", "", ""}));
        try {
            for (int i = 0; thrown != null && i < MAX_CAUSES; i++, thrown = thrown.getCause()) {
                String text = thrown instanceof Confinement.Exit ? thrown.getMessage() : Probe.show(thrown);
                fields.addAll(List.of(kind(thrown), text, frames(thrown)));
            }
        } catch (Throwable ignored) {
            // The code's own exception may override any of these methods.
        }
        send(fields.toArray());
    }

    private static String kind(Throwable thrown) {
        if (thrown instanceof AssertionError) {
            return "assertion";
        }
        StackTraceElement[] frames = thrown.getStackTrace();
        return frames.length > 0 && JobLoader.NAME.equals(frames[0].getClassLoaderName()) ? "thrown" : "library";
    }

    private static String frames(Throwable thrown) {
        var text = new StringBuilder();
        int count = 0;
        for (StackTraceElement frame : thrown.getStackTrace()) {
            if (JobLoader.NAME.equals(frame.getClassLoaderName()) && count++ < MAX_FRAMES) {
                text.append(frame.getClassName() + "." + frame.getMethodName() + "\t");
                text.append(frame.getFileName() + "\t" + frame.getLineNumber() + "\n");
            }
        }
        return text.toString();
    }
}
