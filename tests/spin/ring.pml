/* One ring: Submitter::Reserve() and Publish() against Consumer::Take() and Release().
 *
 * Records of one to three units arrive whole, once and in order, however the ring wraps, and the
 * writer never waits for ever. Each BREAK_ macro is a mistake that the check must catch.
 */
#define UNITS 6
#define RECORDS 6
#define WRAP 255

byte tail, head;
/* What starts at each unit: a record's length, or WRAP. And the record whose bytes are there. */
byte length[UNITS];
byte content[UNITS];

active proctype Writer() {
  byte record, units, start, i;
  for (record : 1 .. RECORDS) {
    select (units : 1 .. 3);
    start = (units <= UNITS - tail % UNITS -> tail : tail + UNITS - tail % UNITS);
#ifdef BREAK_WRAP_TAKES_NO_ROOM
    (tail + units - head <= UNITS);
#else
    (start + units - head <= UNITS);
#endif
#ifdef BREAK_PUBLISH_BEFORE_FILLING
    tail = start + units;
#endif
    for (i : 0 .. units - 1) { content[start % UNITS + i] = record }
    if
    :: start > tail -> length[tail % UNITS] = WRAP
    :: else
    fi;
    length[start % UNITS] = units;
    tail = start + units
  }
}

active proctype Poller() {
  byte expected = 1, position, seen_tail, units, i;
  do
  :: expected > RECORDS -> break
  :: expected <= RECORDS && position == seen_tail ->
    (tail != position);
    seen_tail = tail
  :: expected <= RECORDS && position != seen_tail ->
    units = length[position % UNITS];
    if
    :: units == WRAP -> position = position + UNITS - position % UNITS
    :: else ->
      assert(units > 0 && position + units <= seen_tail);
#ifdef BREAK_RELEASE_BEFORE_USE
      head = position + units;
#endif
      for (i : 0 .. units - 1) { assert(content[position % UNITS + i] == expected) }
      position = position + units;
      head = position;
      expected++
    fi
  od
}
