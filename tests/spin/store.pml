/* A write to a mapped file that does not wait: Submitter::StoreIfAlone() against another writer that
 * does the same, and against a fill and an eviction of the page.
 *
 * Once a write has returned, the page shows it or a later one, if it is there. In the end the page
 * and the cache agree. Either writer may stop for any time. Each BREAK_ macro is a mistake that the
 * check must catch.
 */
#define BEGIN 5
#define END 3
#define STEP 8
#define NOBODY_BETWEEN(count) ((count) % 4 == 0)
#define NONE 255

/* Shared memory. A ring holds the ticket of its one record, and whether that was stored. */
byte counter, watermark;
byte rings[2] = NONE;
bool flagged[2];
bool present = true;
/* Contents: 0 at first, or a writer's number and one. */
byte page, cache;

/* For the check alone. */
byte returned;

active [2] proctype Writer() {
  byte start, ticket, count;
  bool alone, stored;
again:
  start = counter;
  alone = NOBODY_BETWEEN(start);
#ifndef BREAK_PENDING_WRITES_IGNORED
  alone = alone && watermark == start;
#endif
  stored = false;
  if
  :: alone && present ->
    d_step { if :: present -> page = _pid + 1; stored = true :: else -> alone = false fi }
  :: else
  fi;
  d_step { ticket = counter; counter = counter + BEGIN }
#ifndef BREAK_TICKET_NOT_COMPARED
  alone = alone && ticket == start;
#endif
  stored = stored && alone;
  d_step { flagged[_pid] = stored; rings[_pid] = ticket }
  d_step { counter = counter + END; count = counter }
  if
  :: alone && count == ticket + STEP
  :: else ->
    rings[_pid] == NONE;
#ifndef BREAK_NOT_REPEATED
    /* Two could go on like this for ever, which the check leaves out. */
    if
    :: stored -> end_too_long: counter < 4 * STEP -> goto again
    :: else
    fi
#endif
  fi;
  d_step { assert(!present || page != 0); returned++ }
}

inline Apply(who) {
  d_step {
    cache = who + 1;
    if :: present && !flagged[who] -> page = who + 1 :: else fi;
    rings[who] = NONE;
    found[who] = NONE
  }
}

inline Round() {
  count = counter;
  found[0] = rings[0];
  found[1] = rings[1];
  do
  :: found[0] < count && found[0] < found[1] -> Apply(0)
  :: found[1] < count && found[1] < found[0] -> Apply(1)
  :: else -> break
  od;
  watermark = count
}

active proctype Poller() {
  byte count, fills;
  byte found[2];
end_idle:
  do
  :: counter != watermark || rings[0] != NONE || rings[1] != NONE -> Round()
  :: present && fills == 0 -> present = false
  :: !present && fills == 0 ->
    fills++;
#ifndef BREAK_FILL_WITHOUT_BUMPS
    counter = counter + BEGIN;
#endif
    Round();
    d_step { page = cache; present = true; assert(returned == 0 || page != 0) }
#ifndef BREAK_FILL_WITHOUT_BUMPS
    counter = counter + END
#endif
  :: atomic {
      returned == 2 && rings[0] == NONE && rings[1] == NONE -> assert(!present || page == cache);
      returned++
    }
  od
}
