package passgate;

import java.io.*;
import java.nio.file.*;
import java.util.*;
import javax.tools.*;

/** Compiles one job after another. Only javac's view of the JDK and of JUnit lasts between them. */
final class CompileServer {
    private static final OutputStream OUT = new FileOutputStream(FileDescriptor.out);

    /** The arguments are the folder of the harness's classes, and then the jars. */
    public static void main(String[] arguments) throws Exception {
        Map<String, byte[]> harness = new HashMap<>();
        for (File file : new File(arguments[0], "passgate").listFiles()) {
            String name = "passgate." + file.getName().replace(".class", "");
            harness.put(name, Files.readAllBytes(file.toPath()));
            Class.forName(name, false, CompileServer.class.getClassLoader()); // the folder is about to go
        }
        StandardJavaFileManager libraries = Compilation.JAVAC.getStandardFileManager(null, Locale.ROOT, null);
        libraries.setLocation(StandardLocation.CLASS_PATH, Arrays.stream(arguments).skip(1).map(File::new).toList());
        libraries.setLocation(StandardLocation.SOURCE_PATH, List.of());
        Wire.write(OUT, "ready", Runtime.version().feature());

        var in = new DataInputStream(new BufferedInputStream(new FileInputStream(FileDescriptor.in)));
        while (true) {
            byte[][] request = Wire.read(in);
            try {
                serve(request, libraries, harness);
            } catch (RuntimeException | StackOverflowError error) {
                Wire.write(OUT, "crash", error);
            }
            Wire.write(OUT, "end");
        }
    }

    /** A request has the classes that hold tests, the classes that the prompt asks for, and then the files. */
    private static void serve(byte[][] request, JavaFileManager libraries, Map<String, byte[]> harness)
            throws IOException {
        List<Compilation.Source> written = new ArrayList<>();
        for (int i = 2; i < request.length; i += 3) {
            boolean isTest = Wire.text(request[i + 1]).equals("tests");
            written.add(new Compilation.Source(Wire.text(request[i]), isTest, Wire.text(request[i + 2])));
        }
        var original = new Compilation(libraries, harness, written);
        List<Compilation.Source> probed = original.errors().isEmpty() ? Instrumenter.instrument(original) : written;
        Compilation build = new Compilation(libraries, harness, probed).analyze();
        if (!build.errors().isEmpty()) {
            // Messages must be about the text as it was written.
            if (!original.analyze().errors().isEmpty()) {
                report(original);
                return;
            }
            List<Compilation.Source> mixed = new ArrayList<>();
            for (int i = 0; i < written.size(); i++) {
                mixed.add((written.get(i).isTest ? written : probed).get(i));
            }
            build = new Compilation(libraries, harness, mixed).analyze();
            if (!build.errors().isEmpty()) {
                throw new IllegalStateException("the code's equals methods cannot be instrumented");
            }
        }
        new Audit(build, names(request[0]), (kind, reason) -> Wire.write(OUT, kind, reason)).run(names(request[1]));
        build.generate((name, source, bytes) ->
                Wire.write(OUT, "class", name, source.isTest ? "tests" : "code", bytes));
        report(build);
    }

    private static Set<String> names(byte[] field) {
        return new HashSet<>(Arrays.asList(Wire.text(field).split(" ")));
    }

    private static void report(Compilation build) {
        for (var error : build.errors()) {
            String file = error.getSource() == null ? "" : error.getSource().getName();
            String message = error.getMessage(Locale.ROOT);
            Wire.write(OUT, "error", file, error.getLineNumber(), error.getPosition(), error.getCode(), message);
        }
    }
}
