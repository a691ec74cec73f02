package passgate;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.*;

/** A message is a count, and then that many fields, each with its length. See wire.py. */
final class Wire {
    static byte[][] read(DataInputStream in) throws IOException {
        byte[][] fields = new byte[in.readInt()][];
        for (int i = 0; i < fields.length; i++) {
            in.readFully(fields[i] = new byte[in.readInt()]);
        }
        return fields;
    }

    static void write(OutputStream out, Object... fields) {
        try {
            var bytes = new ByteArrayOutputStream();
            var message = new DataOutputStream(bytes);
            message.writeInt(fields.length);
            for (Object field : fields) {
                byte[] data = field instanceof byte[] raw ? raw : String.valueOf(field).getBytes(UTF_8);
                message.writeInt(data.length);
                message.write(data);
            }
            synchronized (out) {
                bytes.writeTo(out);
            }
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    static String text(byte[] field) {
        return new String(field, UTF_8);
    }
}
