/* The writer epoch: Submitter::PublishWrite() against View::BumpWriterEpoch().
 *
 * Some fact lets a write return without a verdict: an allowance of space, or a file not being
 * mapped. The poller ends that, scans the ring, and then acts as if nobody had relied on it. So a
 * write that trusted the fact must be in that scan. Each BREAK_ macro is a mistake that the check
 * must catch.
 */
#define WRITES 3
#define REVOCATIONS 2

/* Shared memory. */
bool allowed = true;
byte epoch = 1;

/* For the check alone: the engine has made its scan, and counts on no further trusting write. */
bool relying;

active proctype Writer() {
  byte write, seen_epoch, memo_epoch;
  bool memo_allowed, trusted, missed;
  for (write : 1 .. WRITES) {
#ifdef BREAK_FACT_READ_BEFORE_EPOCH
    memo_allowed = allowed;
    seen_epoch = epoch;
#else
    seen_epoch = epoch;
    if
    :: seen_epoch != memo_epoch -> memo_allowed = allowed; memo_epoch = seen_epoch
    :: else
    fi;
#endif
#ifdef BREAK_RELOAD_BEFORE_PUBLISHING
    trusted = memo_allowed && epoch == seen_epoch;
#endif
    missed = relying; /* The write is published here. */
#if defined(BREAK_NO_RELOAD)
    trusted = memo_allowed;
#elif !defined(BREAK_RELOAD_BEFORE_PUBLISHING)
    trusted = memo_allowed && epoch == seen_epoch;
#endif
    assert(!(trusted && missed))
  }
}

active proctype Engine() {
  byte round;
  for (round : 1 .. REVOCATIONS) {
#if defined(BREAK_EPOCH_BEFORE_CHANGE)
    epoch++;
    allowed = false;
    relying = true;
#elif defined(BREAK_SCAN_BEFORE_EPOCH)
    allowed = false;
    relying = true;
    epoch++;
#else
    allowed = false;
    epoch++;
    relying = true;
#endif
    /* Allowing again needs no new epoch. */
    atomic { relying = false; allowed = true }
  }
}
