/* Reading the device: Reader::Locate() and IsStill() against a cut, a move, an overwrite in the cache
 * and the engine's death.
 *
 * The reader may stop for any time at any step. What it believes must be the file's, and no older
 * than a write that had returned. Each BREAK_ macro is a mistake that the check must catch.
 */
mtype = {OLD, NEW, FOREIGN};

mtype device[2] = OLD;
/* The view. */
byte cuts;
bool alive = true;
bool extent_has;
byte extent_cuts, extent_place;

/* For the check alone. */
bool overwritten;

active proctype Reader() {
  byte seen_cuts, place;
  bool located, must_be_new;
  mtype got;
  must_be_new = overwritten;
  seen_cuts = cuts;
  d_step {
#ifdef BREAK_OLD_EXTENT_USED
    located = extent_has;
#else
    located = extent_has && extent_cuts == seen_cuts;
#endif
    place = extent_place
  }
#ifdef BREAK_CHECKED_BEFORE_READING
  located = located && cuts == seen_cuts && alive;
  got = device[place];
#else
  got = device[place];
  located = located && cuts == seen_cuts;
#ifndef BREAK_DEATH_IGNORED
  located = located && alive;
#endif
#endif
  assert(!located || got == NEW || (got == OLD && !must_be_new))
}

active proctype Engine() {
  byte place;
  bool valid = true, dirty, moved;
end_idle:
  do
  :: valid && !dirty -> d_step { extent_has = true; extent_cuts = cuts; extent_place = place }
  :: valid && !overwritten ->
    dirty = true;
#ifndef BREAK_DIRTY_PAGE_STAYS
    extent_has = false;
#endif
    overwritten = true
  :: valid && dirty -> device[place] = NEW; dirty = false
  :: valid && !moved ->
    device[1] = device[0];
    place = 1;
    moved = true;
#ifndef BREAK_MOVE_NOT_COUNTED
    cuts++;
#endif
    device[0] = FOREIGN
  :: valid -> valid = false; cuts++; device[place] = FOREIGN
  :: alive = false; device[place] = FOREIGN; break
  od
}
