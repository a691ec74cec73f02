// usage: link-modules MOUNTED HERE
// Makes a node_modules that can be written to, of links to a read-only one. The links between a workspace's
// packages then lead to the copies here.
const fs = require("fs");

function link(mounted, here) {
  fs.mkdirSync(here, { recursive: true });
  for (const entry of fs.readdirSync(mounted, { withFileTypes: true })) {
    const [from, to] = [`${mounted}/${entry.name}`, `${here}/${entry.name}`];
    if (entry.isDirectory() && entry.name.startsWith("@")) link(from, to);
    else if (!/^\.(?:cache|vite.*|tmp)$/.test(entry.name)) fs.symlinkSync(entry.isSymbolicLink() ? fs.readlinkSync(from) : from, to);
  }
}

if (fs.existsSync(process.argv[2])) link(process.argv[2], process.argv[3]);
