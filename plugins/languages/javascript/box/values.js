// Values to JSON and back. Plain data is copied, keeps its identity, and has its changes carried to its counterpart.
const { COPIES, INTRINSICS, kindOf } = require('./kinds');

const { is, isFrozen } = Object;
const NAMES = new Map([...INTRINSICS].map(([name, value]) => [value, name]));
// Data that crossed is watched for changes for this many messages, and for longer while there is little of it.
const WATCHED_MESSAGES = 8;
const WATCHED_COST = 4000;
// Rough costs, where looking at one member is 1.
const COST = { message: 600, sent: 6, object: 20, fresh: 150 };

exports.Values = class Values {
  #entries = new Map(); // by value
  #byId = new Map();
  #watched = new Map(); // from an entry to when it last crossed, oldest first
  #messages = 0;
  #count = 0;
  cost = 0;

  // `links` has lend(value, kind) and borrow(kind, seed), for all that is not copied. The sides' ids differ in `sign`.
  constructor(sign, links) {
    Object.assign(this, { sign, links });
  }

  isLent(value) {
    const entry = this.#entries.get(value);
    return Boolean(entry && !entry.copy && entry.id * this.sign > 0);
  }

  pack(values) {
    const message = { fresh: [], changes: [] };
    this.#messages++;
    message.values = values.map((value) => this.#encode(value, message));
    this.#watch(values);
    const before = this.cost;
    for (const [entry, when] of [...this.#watched].reverse()) {
      this.#findChanges(entry, message);
      if (this.cost - before > WATCHED_COST && this.#messages - when > WATCHED_MESSAGES) this.#watched.delete(entry);
    }
    this.cost += COST.message;
    return message;
  }

  unpack({ fresh, changes, values }) {
    for (const [id, kind, seed] of fresh) {
      if (this.#byId.has(id) || !(id * this.sign < 0)) throw new Error('an id is taken');
      this.#enter(COPIES.has(kind) ? COPIES.get(kind).make(seed) : this.links.borrow(kind, seed), id, kind);
    }
    for (const [id, members, frozen] of changes) {
      const entry = this.#byId.get(id);
      Object.assign(entry, { members: members.map((member) => this.#decode(member)), frozen });
      entry.copy.fill(entry.value, entry.members);
      if (frozen) Object.freeze(entry.value);
      this.cost += members.length * COST.sent;
    }
    const decoded = values.map((value) => this.#decode(value));
    this.#watch(decoded);
    return decoded;
  }

  #watch(values) {
    for (const entry of values.map((value) => this.#entries.get(value)).filter((entry) => entry?.copy)) {
      this.#watched.delete(entry);
      this.#watched.set(entry, this.#messages);
    }
  }

  #findChanges(root, message) {
    for (const pending = [root]; pending.length;) {
      const entry = pending.pop();
      if (entry.seen === this.#messages) continue;
      entry.seen = this.#messages;
      const [members, frozen, old] = [entry.copy.members(entry.value), isFrozen(entry.value), entry.members];
      this.cost += COST.object + members.length;
      if (frozen !== entry.frozen || members.length !== old.length || members.some((now, at) => !is(now, old[at]))) {
        Object.assign(entry, { members, frozen });
        message.changes.push([entry.id, members.map((member) => this.#encode(member, message)), frozen]);
        this.cost += members.length * COST.sent;
      }
      for (const member of members) {
        const inner = typeof member === 'object' && this.#entries.get(member);
        if (inner?.copy) pending.push(inner);
      }
    }
  }

  #enter(value, id, kind) {
    const entry = { value, id, copy: COPIES.get(kind) };
    this.#entries.set(value, entry);
    this.#byId.set(id, entry);
    this.cost += COST.fresh;
    return entry;
  }

  #encode(value, message) {
    if (is(value, -0)) return ['-0'];
    if (value === null || typeof value === 'string' || typeof value === 'boolean' || Number.isFinite(value))
      return value;
    if (typeof value === 'bigint') return ['bigint', value.toString()];
    if (NAMES.has(value)) return ['name', NAMES.get(value)];
    if (typeof value === 'symbol' && Symbol.keyFor(value) !== undefined) return ['symbol', Symbol.keyFor(value)];
    if (!this.#entries.has(value)) {
      const kind = kindOf(value);
      const { id, copy } = this.#enter(value, this.sign * ++this.#count, kind);
      message.fresh.push([id, kind, copy ? copy.seed?.(value) : this.links.lend(value, kind)]);
    }
    return ['id', this.#entries.get(value).id];
  }

  #decode(item) {
    if (item === null || typeof item !== 'object') return item;
    const [tag, body] = item;
    if (tag === 'id') return this.#byId.get(body).value;
    if (tag === 'name') return INTRINSICS.get(body);
    if (tag === 'bigint') return BigInt(body);
    return tag === 'symbol' ? Symbol.for(body) : -0;
  }
};
