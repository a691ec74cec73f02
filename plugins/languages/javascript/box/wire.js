// Blocking calls in both directions between two processes, which take turns as if they shared one thread.
// The side that wakes first signals the other, which then only answers until the first returns to its event loop.
const { readSync, writeSync } = require('node:fs');
const { Socket } = require('node:net');

const { parse, stringify } = JSON;
const { setImmediate } = globalThis;
const MAX_MESSAGE_BYTES = 32 * 2 ** 20;
const MAX_DEPTH = 200;

exports.Wire = class Wire {
  #chunk = Buffer.alloc(2 ** 16);
  #unread = this.#chunk.subarray(0, 0);
  #replies = new Map();
  #depth = 0;
  #hasTurn = false;
  #turnsOwed = 0;
  asked = 0;
  answered = 0;

  // `peer` has answer(op, body), unpack(body) and halt(how, reason), which does not return.
  constructor(data, wakeup, peer) {
    Object.assign(this, { data, wakeupDescriptor: wakeup, peer });
    this.wakeup = new Socket({ fd: wakeup });
    this.wakeup.on('error', () => {}).on('close', () => this.#onDisconnect());
    this.wakeup.on('data', (signals) => {
      this.#endTurn(); // both may have signalled at once
      this.#turnsOwed += signals.length;
      while (this.#turnsOwed > 0) this.#receive();
    });
  }

  ask(op, body) {
    if (this.#depth === 0 && !this.#hasTurn) {
      this.#hasTurn = true;
      this.#write(this.wakeupDescriptor, '!');
      setImmediate(() => this.#endTurn());
    }
    const number = ++this.asked;
    this.#send({ number, op, body });
    while (!this.#replies.has(number)) this.#receive();
    const reply = this.#replies.get(number);
    this.#replies.delete(number);
    return reply;
  }

  #endTurn() {
    if (this.#hasTurn) this.#send({ op: 'over' });
    this.#hasTurn = false;
  }

  #receive() {
    const { number, op, body } = this.#read();
    if (op === 'over') {
      this.#turnsOwed--;
    } else if (op === 'reply') {
      this.#replies.set(number, this.peer.unpack(body));
    } else {
      if (++this.#depth > MAX_DEPTH) this.peer.halt('bridge', 'the code and the tests call each other too deeply');
      this.answered++;
      this.#send({ number, op: 'reply', body: this.peer.answer(op, body) });
      this.#depth--;
    }
  }

  #read() {
    const pieces = [];
    let end;
    for (let size = 0; (end = this.#unread.indexOf(10)) < 0; size += this.#unread.length) {
      if (size > MAX_MESSAGE_BYTES) this.peer.halt('bridge', 'a value is too large');
      pieces.push(Buffer.from(this.#unread));
      this.#unread = this.#chunk.subarray(0, this.#io(readSync, this.data, this.#chunk));
    }
    const line = Buffer.concat([...pieces, this.#unread.subarray(0, end)]).toString();
    this.#unread = this.#unread.subarray(end + 1);
    let message;
    try {
      message = parse(line);
    } catch (error) {
      if (!(error instanceof SyntaxError)) throw error;
    }
    return typeof message?.op === 'string'
      ? message
      : this.peer.halt('tampered', "the code wrote to the runner's channel");
  }

  #send(message) {
    this.#write(this.data, `${stringify(message)}\n`);
  }

  #write(descriptor, text) {
    const bytes = Buffer.from(text);
    for (let sent = 0; sent < bytes.length;) sent += this.#io(writeSync, descriptor, bytes.subarray(sent));
  }

  #io(transfer, descriptor, bytes) {
    try {
      return transfer(descriptor, bytes, 0, bytes.length) || this.#onDisconnect();
    } catch (error) {
      if (error.code === 'EINTR') return this.#io(transfer, descriptor, bytes);
      if (error.syscall) this.#onDisconnect();
      throw error;
    }
  }

  #onDisconnect() {
    this.peer.halt('runtime', 'the code ended its process before the tests finished');
  }
};
