package layoutflow;

import io.delta.storage.S3SingleDriverLogStore;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.FileAlreadyExistsException;
import java.util.Arrays;
import java.util.Iterator;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FSDataOutputStreamBuilder;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;

/**
 * Creates each Delta commit on S3 with If-None-Match. Delta's own store looks first and then writes,
 * so one of two drivers can overwrite the other's commit.
 *
 * <p>Janino compiles this, and knows neither generics nor lambdas.
 */
public class ConditionalLogStore extends S3SingleDriverLogStore {
    public ConditionalLogStore(Configuration configuration) {
        super(configuration);
    }

    public void write(Path path, Iterator actions, Boolean overwrite, Configuration configuration) throws IOException {
        if (overwrite.booleanValue()) {
            super.write(path, actions, overwrite, configuration);
            return;
        }
        ByteArrayOutputStream lines = new ByteArrayOutputStream();
        while (actions.hasNext()) {
            lines.write((actions.next() + "\n").getBytes(StandardCharsets.UTF_8));
        }
        FileSystem store = path.getFileSystem(configuration);
        FSDataOutputStreamBuilder file = store.createFile(path);
        file.must("fs.option.create.conditional.overwrite", true);
        try {
            OutputStream upload = (OutputStream) file.build();
            lines.writeTo(upload);
            upload.close();
        } catch (IOException refusal) {
            if (!store.exists(path)) {
                throw refusal;
            }
            // The client repeats a request whose answer was lost, and then loses against its own first try.
            if (!Arrays.equals(content(store, path), lines.toByteArray())) {
                throw new FileAlreadyExistsException(path.toString());
            }
        }
    }

    private static byte[] content(FileSystem store, Path path) throws IOException {
        InputStream stored = store.open(path);
        try {
            return stored.readAllBytes();
        } finally {
            stored.close();
        }
    }
}
