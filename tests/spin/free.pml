/* Freeing a file: Reaper::TryFree() and Inode::IsLiveFile() on its poller, against the first poller,
 * which frees the inode and makes another file of it.
 *
 * A write to the old file may be in a ring for any time, and one to the new file may be forged early.
 * Neither may be applied to an inode that the first poller is changing, or to the other file. Each
 * BREAK_ macro is a mistake that the check must catch.
 */
#define OLD 1
#define NEW 2

/* The inode. */
byte generation = OLD;
bool gone;
/* The message that says that the poller has let go. */
bool let_go;
/* For the check alone: the file that the poller may change, or 0. */
byte changeable = OLD;

active proctype Poller() {
  byte wanted;
  bool live;
end_idle:
  do
  :: !let_go ->
#ifndef BREAK_NOT_MARKED_GONE
    gone = true;
#endif
    changeable = 0;
    let_go = true
  :: select (wanted : OLD .. NEW);
    live = generation == wanted;
    live = live && !gone;
#ifndef BREAK_GENERATION_READ_ONCE
    live = live && generation == wanted;
#endif
    assert(!live || changeable == wanted)
  od
}

active proctype FirstPoller() {
  let_go;
  generation = 0;
#ifdef BREAK_GENERATION_SET_FIRST
  generation = NEW;
  gone = false;
  changeable = NEW
#else
  gone = false;
  changeable = NEW;
  generation = NEW
#endif
}
