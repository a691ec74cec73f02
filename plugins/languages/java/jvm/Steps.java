package passgate;

/** Bare statements report through this. Only they are handed one. */
public final class Steps {
    private String id;

    Steps() {}

    public void start(String id) {
        Events.start(this.id = id);
    }

    public void end(Throwable thrown) {
        Events.end(id, thrown);
    }
}
