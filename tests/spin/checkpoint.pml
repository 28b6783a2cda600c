/* A checkpoint: Metadata::CollectParts() against shards that go on meanwhile.
 *
 * Each shard changes its state, and sends a record for each change. The checkpoint replaces the
 * records that the journal has had, so each part must show exactly those. No record may be lost or
 * overtaken afterwards. Each BREAK_ macro is a mistake that the check must catch.
 */
#define SHARDS 2
#define CHANGES 2

mtype = { record, part };
chan mail[SHARDS] = [CHANGES + 1] of { mtype, byte };
bool asked[SHARDS];

active [SHARDS] proctype Shard() {
  byte state, sent;
end_idle:
  do
  :: state < CHANGES -> state++
  :: sent < state -> sent++; mail[_pid] ! record, sent
#ifdef BREAK_PART_OVERTAKES_RECORDS
  :: asked[_pid] ->
#else
  :: asked[_pid] && sent == state ->
#endif
    asked[_pid] = false;
    mail[_pid] ! part, state
  od
}

inline Deliver(shard) {
  mail[shard] ? kind, value;
  if
  :: kind == record -> assert(value == logged[shard] + 1); logged[shard] = value
  :: else ->
    parts[shard] = value;
    missing--;
#ifndef BREAK_NO_PAUSE
    paused[shard] = true
#endif
  fi
}

active proctype FirstPoller() {
  byte logged[SHARDS], parts[SHARDS], missing, value;
  bool paused[SHARDS], begun, built;
  mtype kind;
  do
  :: !paused[0] && nempty(mail[0]) -> Deliver(0)
  :: !paused[1] && nempty(mail[1]) -> Deliver(1)
  :: !begun -> begun = true; missing = SHARDS; asked[0] = true; asked[1] = true
  :: begun && !built && missing == 0 ->
    assert(parts[0] == logged[0] && parts[1] == logged[1]);
    built = true;
#ifndef BREAK_NO_RESUME
    paused[0] = false;
    paused[1] = false
#endif
  :: built && logged[0] == CHANGES && logged[1] == CHANGES -> break
  od
}
