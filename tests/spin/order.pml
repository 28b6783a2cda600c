/* Tickets and watermarks: Submitter::PublishWrite(), the Reader and one poller's round.
 *
 * Two threads make any mix of writes, cached reads and calls on two lanes, and may die in the
 * middle of a write. Whatever had returned when an event began is applied before that event: in
 * its lane for a write or a read, and in all of that poller's for a call. A dead thread holds nobody up.
 * Each BREAK_ macro is a mistake that the check must catch.
 */
#define THREADS 2
#define LANES 2
#define EVENTS 3
#define BIT(n) (1 << (n))
#define HAS(set, n) (((set) & BIT(n)) != 0)

/* Shared memory. A ring is the set of the events that were published in it. */
byte counter[LANES], watermark[LANES], mark[LANES];
byte ring[THREADS];
byte ticket[EVENTS], lane_of[EVENTS];

/* For the check alone, as sets of events. */
byte started, calls, returned, applied;
byte writes_in[LANES];
byte must_follow[EVENTS];

#define PUBLISHED (ring[0] | ring[1])

inline Begin(relevant) {
  event = started;
  started++;
  lane_of[event] = lane;
  must_follow[event] = returned & (relevant)
}

inline MayDie() {
  if
  :: skip
  :: goto end_dead
  fi
}

active [THREADS] proctype Thread() {
  byte event, lane, seen;
end_idle:
  do
  :: atomic {
      started < EVENTS -> select (lane : 0 .. LANES - 1);
      Begin(writes_in[lane]);
      writes_in[lane] = writes_in[lane] | BIT(event)
    }
    atomic { ticket[event] = counter[lane]; counter[lane]++; MayDie() }
#ifdef BREAK_SECOND_BUMP_BEFORE_PUBLISHING
    atomic { counter[lane]++; seen = counter[lane] }
    ring[_pid] = ring[_pid] | BIT(event);
#else
    atomic { ring[_pid] = ring[_pid] | BIT(event); MayDie() }
    atomic {
#ifndef BREAK_NO_SECOND_BUMP
      counter[lane]++;
#endif
      seen = counter[lane]
    }
#endif
    atomic {
#ifdef BREAK_MARK_WITH_THE_TICKET
      seen = ticket[event] + 1;
#endif
#ifdef BREAK_MARK_GOES_BACK
      mark[lane] = 0;
#endif
      mark[lane] = (seen > mark[lane] -> seen : mark[lane]);
      seen = 0;
      returned = returned | BIT(event)
    }

  :: atomic { started < EVENTS -> select (lane : 0 .. LANES - 1); Begin(writes_in[lane]) }
    seen = counter[lane];
    assert(watermark[lane] != seen || (must_follow[event] & ~applied) == 0);
    /* All of a lane's writes are to one page here. */
    atomic { seen = watermark[lane]; must_follow[event] = must_follow[event] & ~applied }
    atomic { assert(mark[lane] > seen || must_follow[event] == 0); seen = 0 }

  :: atomic {
      started < EVENTS -> select (lane : 0 .. LANES - 1);
      Begin(returned);
      calls = calls | BIT(event)
    }
    ring[_pid] = ring[_pid] | BIT(event);
    HAS(applied, event)
  od;
end_dead:
  false
}

inline Scan() {
  taken = taken | ring[0];
  taken = taken | ring[1]
}

inline Apply(e) {
  assert((must_follow[e] & ~applied) == 0);
  applied = applied | BIT(e)
}

#ifdef BREAK_APPLY_LATE_TICKETS
#define DUE(e) true
#else
#define DUE(e) (ticket[e] < limit[lane])
#endif
#ifdef BREAK_APPLY_IN_ANY_ORDER
#define FIRST(e) true
#else
#define FIRST(e) (ticket[e] < ticket[next])
#endif

/* The waiting write of `lane` with the lowest ticket below `limit`, or EVENTS. */
inline FindNext() {
  d_step {
    next = EVENTS;
    for (i : 0 .. EVENTS - 1) {
      if
      :: HAS(taken & ~applied & writes_in[lane], i) && DUE(i) && (next == EVENTS || FIRST(i)) ->
        next = i
      :: else
      fi
    }
    i = 0
  }
}

active proctype Poller() {
  byte taken, ready_calls, lanes, lane, i, next;
  byte limit[LANES];
end_idle:
  do
  :: (PUBLISHED & ~applied) != 0 ->
    Scan();
    ready_calls = taken & calls & ~applied;
#ifndef BREAK_CALLS_IGNORE_UNSEEN_LANES
    /* A write that came before one of these calls may be in a ring that was scanned earlier. */
    if
    :: ready_calls != 0 -> Scan()
    :: else
    fi;
#endif
    d_step {
      for (i : 0 .. EVENTS - 1) {
        lanes = lanes | (HAS(taken & ~applied, i) -> BIT(lane_of[i]) : 0)
      }
    }
    for (lane : 0 .. LANES - 1) {
#ifdef BREAK_WAIT_FOR_MISSING_TICKETS
      (counter[lane] % 2 == 0);
#endif
      limit[lane] = (HAS(lanes, lane) -> counter[lane] : 0)
    }
#ifndef BREAK_NO_SCAN_AFTER_COUNTERS
    Scan();
#endif
    for (lane : 0 .. LANES - 1) {
      if
      :: HAS(lanes, lane) ->
#ifdef BREAK_WATERMARK_BEFORE_APPLYING
        watermark[lane] = limit[lane];
#endif
        do
        :: FindNext();
          if
          :: next == EVENTS -> break
          :: else -> atomic { Apply(next) }
          fi
        od;
        watermark[lane] = limit[lane]
      :: else
      fi
    }
#ifdef BREAK_DISPATCH_LATE_CALLS
    ready_calls = taken & calls & ~applied;
#endif
    atomic {
      for (i : 0 .. EVENTS - 1) {
        if
        :: HAS(ready_calls, i) -> Apply(i)
        :: else
        fi
      }
      ready_calls = 0; lanes = 0; limit[0] = 0; limit[1] = 0; next = 0
    }
  od
}
