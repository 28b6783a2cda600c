/* Knowing where one's own append lands: OwnWrites against another appender, and against a truncation
 * in Rounds::ServeBetweenBumps().
 *
 * If the writer works out the size that its append gives the file, the poller must come to the same.
 * The other appender may stop for any time. Each BREAK_ macro is a mistake that the check must catch.
 */
#define BEGIN 5
#define END 3
#define STEP 8
#define NOBODY_BETWEEN(count) ((count) % 4 == 0)
#define NONE 255

/* Shared memory. A ring holds the ticket of its one record. */
byte counter, watermark;
byte size = 1;
byte rings[2] = NONE;

/* For the check alone: the size after the writer's append, as each side has it. */
byte believed, applied;

active proctype Writer() {
  byte start, base, ticket, count;
  bool in_run;
  start = counter;
  in_run = watermark == start;
#ifndef BREAK_OTHERS_BETWEEN_BUMPS_IGNORED
  in_run = in_run && NOBODY_BETWEEN(start);
#endif
  base = size;
  d_step { ticket = counter; counter = counter + BEGIN }
  rings[0] = ticket;
  d_step { counter = counter + END; count = counter }
#ifndef BREAK_TICKET_NOT_COMPARED
  in_run = in_run && ticket == start && count == start + STEP;
#endif
  if
  :: in_run && counter == count -> believed = base + 1
  :: else
  fi;
  applied != 0;
  assert(believed == 0 || believed == applied)
}

active proctype Other() {
  byte ticket;
  d_step { ticket = counter; counter = counter + BEGIN }
  rings[1] = ticket;
  counter = counter + END
}

inline Apply(who) {
  d_step {
    size++;
    if :: who == 0 -> applied = size :: else fi;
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
  byte count, before;
  byte found[2];
  bool truncated;
end_idle:
  do
  :: counter != watermark || rings[0] != NONE || rings[1] != NONE -> Round()
  :: !truncated ->
    truncated = true;
#ifdef BREAK_TRUNCATION_WITHOUT_BUMPS
    size = 0
#else
    d_step { before = counter; counter = counter + BEGIN }
    if
    :: before == watermark -> watermark = before + BEGIN
    :: else ->
#ifdef BREAK_NO_ROUND_BEFORE_TRUNCATING
      skip
#else
      Round()
#endif
    fi;
    size = 0;
    counter = counter + END
#endif
  od
}
