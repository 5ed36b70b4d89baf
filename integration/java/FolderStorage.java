import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.channels.Channels;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.nio.file.StandardOpenOption;
import java.util.Map;
import java.util.Optional;
import org.apache.kafka.server.log.remote.storage.LogSegmentData;
import org.apache.kafka.server.log.remote.storage.RemoteLogSegmentMetadata;
import org.apache.kafka.server.log.remote.storage.RemoteResourceNotFoundException;
import org.apache.kafka.server.log.remote.storage.RemoteStorageException;
import org.apache.kafka.server.log.remote.storage.RemoteStorageManager;

/** Gives Kafka's tiered storage a folder as its bucket. A segment is synced before it counts, as Shadowlog's is. */
public class FolderStorage implements RemoteStorageManager {
    private static final String RECORDS = "LOG";
    private Path folder;

    @Override
    public void configure(Map<String, ?> settings) {
        folder = Path.of(settings.get("dir").toString());
    }

    private Path path(RemoteLogSegmentMetadata segment, Object kind) {
        return folder.resolve(segment.remoteLogSegmentId().id() + "." + kind);
    }

    private static void copy(Path from, Path to) throws IOException {
        Files.copy(from, to, StandardCopyOption.REPLACE_EXISTING);
    }

    @Override
    public Optional<RemoteLogSegmentMetadata.CustomMetadata> copyLogSegmentData(RemoteLogSegmentMetadata segment, LogSegmentData data)
            throws RemoteStorageException {
        try {
            copy(data.offsetIndex(), path(segment, IndexType.OFFSET));
            copy(data.timeIndex(), path(segment, IndexType.TIMESTAMP));
            copy(data.producerSnapshotIndex(), path(segment, IndexType.PRODUCER_SNAPSHOT));
            if (data.transactionIndex().isPresent()) {
                copy(data.transactionIndex().get(), path(segment, IndexType.TRANSACTION));
            }
            ByteBuffer epochs = data.leaderEpochIndex().duplicate();
            byte[] bytes = new byte[epochs.remaining()];
            epochs.get(bytes);
            Files.write(path(segment, IndexType.LEADER_EPOCH), bytes);
            copy(data.logSegment(), path(segment, RECORDS));
            try (FileChannel records = FileChannel.open(path(segment, RECORDS), StandardOpenOption.WRITE)) {
                records.force(false);
            }
            return Optional.empty();
        } catch (IOException e) {
            throw new RemoteStorageException(e);
        }
    }

    private static InputStream open(Path path, int position) throws RemoteStorageException {
        try {
            return Channels.newInputStream(FileChannel.open(path).position(position));
        } catch (NoSuchFileException e) {
            throw new RemoteResourceNotFoundException(e);
        } catch (IOException e) {
            throw new RemoteStorageException(e);
        }
    }

    @Override
    public InputStream fetchLogSegment(RemoteLogSegmentMetadata segment, int start) throws RemoteStorageException {
        return open(path(segment, RECORDS), start);
    }

    @Override
    public InputStream fetchLogSegment(RemoteLogSegmentMetadata segment, int start, int last) throws RemoteStorageException {
        try (InputStream records = fetchLogSegment(segment, start)) {
            return new ByteArrayInputStream(records.readNBytes(last - start + 1));
        } catch (IOException e) {
            throw new RemoteStorageException(e);
        }
    }

    @Override
    public InputStream fetchIndex(RemoteLogSegmentMetadata segment, IndexType kind) throws RemoteStorageException {
        return open(path(segment, kind), 0);
    }

    @Override
    public void deleteLogSegmentData(RemoteLogSegmentMetadata segment) throws RemoteStorageException {
        try {
            Files.deleteIfExists(path(segment, RECORDS));
            for (IndexType kind : IndexType.values()) {
                Files.deleteIfExists(path(segment, kind));
            }
        } catch (IOException e) {
            throw new RemoteStorageException(e);
        }
    }

    @Override
    public void close() {}
}
