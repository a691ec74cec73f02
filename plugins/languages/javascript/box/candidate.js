// The process that runs the reply. Nothing here is trusted: the code can change all of it.
const assert = require('node:assert');
const { Bridge } = require('./bridge');
const { loadReply } = require('./modules');

const checkers = () => [
  ...Object.values(assert),
  ...Object.values(assert.strict),
  console.assert,
  JSON.stringify,
  Object.is,
];

exports.serve = function serve() {
  const exit = process.reallyExit.bind(process);
  const originals = checkers();
  let halting = false;
  const bridge = new Bridge({
    data: 3,
    wakeup: 4,
    services: {
      load(folder, files) {
        process.chdir(folder);
        loadReply(files).then((tables) => {
          if (checkers().some((each, index) => each !== originals[index])) bridge.ask('patched');
          bridge.ask('loaded', ...tables);
        }, crash);
      },
      notifyWhenIdle: () => void bridge.wire.wakeup.unref(),
    },
    halt(how, reason) {
      if (how === 'bridge' && !halting) {
        halting = true;
        bridge.wire.ask('giveUp', { fresh: [], changes: [], values: [reason] });
      }
      exit(1);
    },
  });
  const crash = (error) => bridge.ask('crashed', error);
  process.abort = () => exit(1); // an abort is how node says that its heap is full
  process.on('uncaughtException', crash).on('beforeExit', () => {
    bridge.wire.wakeup.ref();
    bridge.ask('idle', bridge.wire.answered);
  });
};
