package passgate;

import com.sun.source.tree.CompilationUnitTree;
import com.sun.source.util.*;
import java.io.*;
import java.net.URI;
import java.util.*;
import javax.tools.*;

/** One run of javac, from text to bytes, with no file read but the libraries and none written. */
final class Compilation {
    static final JavaCompiler JAVAC = ToolProvider.getSystemJavaCompiler();
    private static final List<String> OPTIONS = List.of(
            "-proc:none", "-g", "-parameters", "-nowarn", "-Xlint:none",
            "-XDstringConcat=inline"); // the default costs each new JVM tens of milliseconds

    interface Sink {
        void accept(String className, Source source, byte[] bytes);
    }

    static final class Source extends SimpleJavaFileObject {
        final String name;
        final boolean isTest;
        final String text;

        Source(String name, boolean isTest, String text) {
            super(URI.create("source:/Source.java"), Kind.SOURCE);
            this.name = name;
            this.isTest = isTest;
            this.text = text;
        }

        @Override public URI toUri() { return new File("/" + name).toURI(); }
        @Override public String getName() { return name; }
        @Override public CharSequence getCharContent(boolean lenient) { return text; }

        /** A reply may hold several public classes in one block. */
        @Override public boolean isNameCompatible(String simpleName, Kind kind) { return !simpleName.contains("-"); }
    }

    private static final class Compiled extends SimpleJavaFileObject {
        final String name;
        final byte[] bytes;

        Compiled(String name, byte[] bytes) {
            super(URI.create("class:/" + name + ".class"), Kind.CLASS);
            this.name = name;
            this.bytes = bytes;
        }

        @Override public InputStream openInputStream() { return new ByteArrayInputStream(bytes); }
    }

    final JavacTask task;
    final Trees trees;
    final Map<CompilationUnitTree, Source> units = new LinkedHashMap<>();
    private final Map<String, Source> sources = new HashMap<>();
    private final DiagnosticCollector<JavaFileObject> diagnostics = new DiagnosticCollector<>();
    private Sink sink;

    Compilation(JavaFileManager libraries, Map<String, byte[]> harness, List<Source> files) throws IOException {
        files.forEach(file -> sources.put(file.name, file));
        task = (JavacTask) JAVAC.getTask(
                Writer.nullWriter(), new Memory(libraries, harness), diagnostics, OPTIONS, null, files);
        trees = Trees.instance(task);
        for (CompilationUnitTree unit : task.parse()) {
            units.put(unit, sources.get(unit.getSourceFile().getName()));
        }
    }

    /** After a syntax error it goes no further, as javac does not. */
    Compilation analyze() throws IOException {
        if (errors().isEmpty()) {
            task.analyze();
        }
        return this;
    }

    void generate(Sink sink) throws IOException {
        this.sink = sink;
        task.generate();
    }

    List<Diagnostic<? extends JavaFileObject>> errors() {
        return diagnostics.getDiagnostics().stream().filter(d -> d.getKind() == Diagnostic.Kind.ERROR).toList();
    }

    private final class Memory extends ForwardingJavaFileManager<JavaFileManager> {
        private final Map<String, byte[]> harness;

        Memory(JavaFileManager libraries, Map<String, byte[]> harness) {
            super(libraries);
            this.harness = harness;
        }

        @Override
        public Iterable<JavaFileObject> list(Location where, String name, Set<JavaFileObject.Kind> kinds, boolean deep)
                throws IOException {
            if (where != StandardLocation.CLASS_PATH || !name.equals("passgate")) {
                return super.list(where, name, kinds, deep);
            }
            List<JavaFileObject> classes = new ArrayList<>();
            harness.forEach((className, bytes) -> classes.add(new Compiled(className, bytes)));
            return classes;
        }

        @Override
        public String inferBinaryName(Location where, JavaFileObject file) {
            return file instanceof Compiled compiled ? compiled.name : super.inferBinaryName(where, file);
        }

        @Override
        public JavaFileObject getJavaFileForOutput(
                Location where, String name, JavaFileObject.Kind kind, FileObject from) {
            return new SimpleJavaFileObject(URI.create("class:/Output.class"), kind) {
                @Override
                public OutputStream openOutputStream() {
                    return new ByteArrayOutputStream() {
                        @Override public void close() { sink.accept(name, sources.get(from.getName()), toByteArray()); }
                    };
                }
            };
        }
    }
}
