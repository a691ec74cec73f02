// One of three roles: "tests" and "code" are joined by a bridge; "both" reruns the job without one.
const fs = require('node:fs');
const { builtinModules } = require('node:module');

const role = process.argv.pop();
const REPORT = 3;

// `node -e` offers these as globals, and a file does not.
const alwaysGlobal = ['console', 'process', ...(parseInt(process.versions.node) >= 20 ? ['crypto'] : [])];
for (const name of [...builtinModules, 'require', 'module', 'exports', '__filename', '__dirname']) {
  if (!alwaysGlobal.includes(name)) delete globalThis[name];
}

if (role === 'code') {
  require('./candidate').serve();
} else {
  process.on('SIGUSR1', () => {}); // or it would open the inspector
  const { Results } = require('./results');
  const { judge } = require('./session');
  const job = JSON.parse(fs.readFileSync(REPORT, 'utf8'));
  const results = new Results(REPORT, job);
  const onError = (error) => results.unverified('internal_error', `the runner failed: ${error}`);
  judge(job, results, role === 'tests').catch(onError);
}
