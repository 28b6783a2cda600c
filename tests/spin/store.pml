/* A write to a mapped file that does not wait: Submitter::StoreIfAlone() against another writer that
 * does the same, and against a fill and an eviction of the page.
 *
 * Once a write has returned, the page shows it or a later one, if it is there. In the end the page
 * and the cache agree. Either writer may stop for any time, and the first be killed at any step.
 * Each BREAK_ macro is a mistake that the check must catch.
 */
#define BEGIN 5
#define END 3
#define STEP 8
#define NOBODY_BETWEEN(count) ((count) % 4 == 0)
#define NONE 255
#define MAY_DIE if :: _pid == 0 -> goto dead :: skip fi

/* Shared memory. A ring holds the ticket of its one record, and whether that was stored. */
byte counter, watermark;
byte rings[2] = NONE;
bool flagged[2];
bool storing[2];
bool present = true;
/* Contents: 0 at first, or a writer's number and one. */
byte page, cache;

/* The poller's. */
bool suspect;
byte first_unscanned;

/* For the check alone. */
bool died;
byte returned, ended;

active [2] proctype Writer() {
  byte start, ticket;
  bool alone, stored;
  start = counter;
  alone = NOBODY_BETWEEN(start);
#ifndef BREAK_PENDING_WRITES_IGNORED
  alone = alone && watermark == start;
#endif
  if
  :: alone && present ->
#ifndef BREAK_STORING_NOT_NOTED
    storing[_pid] = true;
#endif
    d_step { if :: present -> page = _pid + 1; stored = true :: else -> alone = false fi }
  :: else
  fi;
  MAY_DIE;
  d_step {
    ticket = counter;
    counter = counter + BEGIN;
#ifndef BREAK_TICKET_NOT_COMPARED
    alone = alone && ticket == start;
#endif
    start = 0
  }
  MAY_DIE;
  d_step { flagged[_pid] = stored && alone; rings[_pid] = ticket; stored = false }
  MAY_DIE;
  d_step { counter = counter + END; alone = alone && counter == ticket + STEP; ticket = 0 }
  storing[_pid] = false;
  MAY_DIE;
  if
  :: alone
  :: else -> rings[_pid] == NONE
  fi;
  d_step { assert(!present || page != 0); returned++ }
  goto done;
dead:
  died = true;
done:
  atomic { start = 0; ticket = 0; alone = false; stored = false; ended++ }
}

inline Apply(who) {
  d_step {
#ifndef BREAK_OVERTAKEN_WRITE_TRUSTED
    flagged[who] = flagged[who] && watermark <= found[who] + BEGIN;
#endif
    cache = who + 1;
    if :: present && !flagged[who] -> page = who + 1 :: else fi;
#ifndef BREAK_FOUND_STORE_UNDONE
    suspect = suspect || (flagged[who] && found[who] < first_unscanned);
#endif
    flagged[who] = false;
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
  atomic { watermark = count; count = 0; found[0] = 0; found[1] = 0 }
}

active proctype Poller() {
  byte count, fills;
  byte found[2];
end_idle:
  do
  :: counter != watermark || rings[0] != NONE || rings[1] != NONE -> Round()
  :: d_step { died && storing[0] -> storing[0] = false; suspect = true }
  :: suspect ->
    d_step { suspect = false; cache = (present -> page : cache) }
    first_unscanned = counter + 1
  :: present && fills == 0 && !suspect && !storing[0] && !storing[1] -> present = false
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
      ended == 2 && rings[0] == NONE && rings[1] == NONE && !storing[0] && !storing[1] && !suspect ->
      assert(!present || page == cache);
      ended++
    }
  od
}
