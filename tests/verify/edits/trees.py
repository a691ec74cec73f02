class Tree(dict):
    """Files in memory. It notes each path that is read."""

    def __init__(self, files=()):
        super().__init__({path: data.encode() if isinstance(data, str) else data for path, data in dict(files).items()})
        self.asked = []

    @property
    def paths(self):
        return self.keys()

    def read(self, path):
        self.asked.append(path)
        return self.get(path)


def block(search, replace, width=7):
    return f"{'<' * width} SEARCH\n{search}{'=' * width}\n{replace}{'>' * width} REPLACE\n"
