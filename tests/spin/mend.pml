/* Ending a bump for a writer that never will: Rounds::MendCounters() against Submitter::PublishWrite().
 *
 * Writer 0 may be killed anywhere, and the others may stop for any time. The counter must never show
 * fewer between their bumps than there are, and must come to show none. Each BREAK_ macro is a mistake
 * that the check must catch.
 */
#define BEGIN 5
#define END 3
#define BETWEEN(count) ((count) % 4)

/* Shared memory. */
byte counter;
bool noted[2];

bool died;
/* For the check alone. */
byte live_between, ended;

inline MayDie(between) {
  if
  :: atomic { _pid == 0 -> live_between = live_between - between; died = true; goto over }
  :: skip
  fi
}

active [2] proctype Writer() {
  byte writes;
  do
  :: writes < 2 ->
    writes++;
#ifndef BREAK_NOTED_AFTER_THE_BUMP
    noted[_pid] = true;
#endif
    MayDie(0);
    d_step { counter = counter + BEGIN; live_between++ }
#ifdef BREAK_NOTED_AFTER_THE_BUMP
    noted[_pid] = true;
#endif
    MayDie(1);
#ifdef BREAK_CLEARED_BEFORE_THE_BUMP
    noted[_pid] = false;
#endif
    d_step { counter = counter + END; live_between-- }
    MayDie(0);
    noted[_pid] = false
  :: else -> break
  od;
over:
  ended++
}

inline Mend() {
  count = counter;
  busy = noted[0];
  busy = busy || noted[1];
#ifndef BREAK_OWN_BUMPS_IGNORED
  busy = busy || own == 1;
#endif
  d_step {
    if
#ifdef BREAK_COUNT_NOT_COMPARED
    :: !busy -> counter = counter + BETWEEN(count) * END
#else
    :: !busy && counter == count -> counter = count + BETWEEN(count) * END
#endif
    :: else
    fi;
    assert(BETWEEN(counter) >= live_between);
    count = 0;
    busy = false
  }
}

active proctype Poller() {
  byte count, own;
  bool busy;
  do
  :: Mend()
  :: d_step { own == 0 -> own = 1; counter = counter + BEGIN; live_between++ }
  :: d_step { own == 1 -> own = 2; counter = counter + END; live_between-- }
  /* The session is erased. */
  :: d_step { died && noted[0] -> noted[0] = false }
  :: ended == 2 && own != 1 && !noted[0] ->
#ifndef BREAK_NEVER_MENDED
    Mend();
#endif
    assert(BETWEEN(counter) == 0);
    break
  od
}
