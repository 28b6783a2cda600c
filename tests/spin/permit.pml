/* A lock under a permit: LockPermits::TrySet() against Permits::Grant() and Recall().
 *
 * The holder takes and drops one lock, and may stop for ever at any step. A rival asks the engine for
 * the same. They must never both believe that they have it, and the rival must always get an
 * answer. Each BREAK_ macro is a mistake that the check must catch.
 */
mtype = {LOCK, UNLOCK};
#define HOLDER 1
#define RIVAL 2

/* The holder's session: the state word, whether the permit is for this range, and the counts. */
bool held, usable;
byte version;
bool covers;
byte unlocks_sent, unlocks_served;
chan calls = [3] of {mtype, byte};
chan answers[3] = [1] of {bool};

/* For the check alone. */
byte believers;

inline TrySet(wanted, done) {
  done = false;
  if
#ifndef BREAK_UNLOCK_ON_ITS_WAY_IGNORED
  :: unlocks_sent != unlocks_served
#endif
  :: else ->
    d_step { seen_usable = usable; seen_version = version }
    if
    :: seen_usable && covers ->
      d_step {
        if
#ifdef BREAK_VERSION_IGNORED
        :: usable -> held = wanted; done = true
#else
        :: usable && version == seen_version -> held = wanted; done = true
#endif
        :: else
        fi
      }
    :: else
    fi
  fi
}

active proctype Holder() {
  byte round, seen_version;
  bool seen_usable, done;
  for (round : 1 .. 3) {
    TrySet(true, done);
    if :: !done -> calls ! LOCK, HOLDER; answers[HOLDER] ? done :: else fi;
    if
    :: done ->
      atomic { believers++; assert(believers == 1) }
      if :: goto stopped :: skip fi;
      believers--;
      /* An unlock of another shape goes to the engine. */
      if :: TrySet(false, done) :: done = false fi;
      if :: !done -> unlocks_sent++; calls ! UNLOCK, HOLDER :: else fi
    :: else
    fi
  }
stopped:
  skip
}

active proctype Rival() {
  byte round;
  bool done;
  for (round : 1 .. 2) {
    calls ! LOCK, RIVAL;
    answers[RIVAL] ? done;
    if
    :: done ->
      atomic { believers++; assert(believers == 1) }
      believers--;
      calls ! UNLOCK, RIVAL
    :: else
    fi
  }
}

active proctype Engine() {
  mtype kind;
  byte who, owner;
  bool granted, was_held;
end_idle:
  do
  :: calls ? kind, who ->
    if
    :: granted ->
#ifdef BREAK_READ_BEFORE_FREEZING
      was_held = held;
      usable = false;
#else
      d_step { was_held = held; usable = false }
#endif
      if :: was_held -> owner = HOLDER :: else fi;
      covers = false;
      granted = false;
      /* The set stays, for its other permits. */
      d_step { held = false; version++; usable = true }
    :: else
    fi;
    if
    :: kind == UNLOCK ->
      if :: owner == who -> owner = 0 :: else fi;
      if :: who == HOLDER -> unlocks_served++ :: else fi
    :: kind == LOCK && owner != 0 && owner != who -> answers[who] ! false
    :: kind == LOCK && (owner == 0 || owner == who) && who == RIVAL ->
      owner = RIVAL;
      answers[who] ! true
    :: kind == LOCK && (owner == 0 || owner == who) && who == HOLDER ->
      usable = false;
      covers = true;
      granted = true;
      owner = 0;
      d_step { held = true; version++; usable = true }
      answers[who] ! true
    fi
  od
}
