/* Keeping a mapped page for the kernel: client::TakePin() against Pager::EvictOldest(). And keeping
 * a memfd for the next mmap: FindMemfd() against Mappings::ReviewOne().
 *
 * Each BREAK_ macro is a mistake that the check must catch.
 */

/* Shared memory. */
bool pinned, present = true, wanted;
byte evicting;
bool referenced, dropped;
byte epoch;

active proctype Caller() {
  byte seen;
  pinned = true;
  seen = evicting;
#ifndef BREAK_EVICTION_NOT_AWAITED
  seen % 2 == 0 || evicting != seen;
#endif
  if
  :: !present -> wanted = true; !wanted
  :: else
  fi;
  assert(present);
  pinned = false
}

active proctype Mapper() {
  bool kept;
#ifdef BREAK_EPOCH_READ_FIRST
  kept = epoch == 0;
  referenced = true;
#else
  referenced = true;
  kept = epoch == 0;
#endif
  assert(!kept || !dropped)
}

active proctype Poller() {
  bool skip_it;
end_idle:
  do
  :: wanted -> present = true; wanted = false
  :: present && evicting < 4 ->
#ifdef BREAK_PINS_READ_FIRST
    skip_it = pinned;
    evicting++;
#else
    evicting++;
    skip_it = pinned;
#endif
    present = skip_it;
    evicting++
  :: epoch == 0 ->
    epoch++;
    skip_it = referenced;
    dropped = !skip_it
  od
}
