/* A new session: SessionTable::Attach() on the first poller against another's round.
 *
 * Old sessions keep the lane in use, so the poller may publish its watermark at any time. That must
 * not pass a write in a ring that the poller has not heard of. Each BREAK_ macro is a mistake that
 * the check must catch.
 */
#define ROUNDS 3

byte counter, watermark;
bool announced, welcomed, published, applied;

active proctype FirstPoller() {
#ifdef BREAK_WELCOME_BEFORE_ANNOUNCING
  welcomed = true;
  announced = true
#else
  announced = true;
  welcomed = true
#endif
}

active proctype Program() {
  byte seen;
  welcomed;
  counter++;
  published = true;
  counter++;
  /* It reads what it has written. */
  seen = counter;
  assert(watermark != seen || applied)
}

active proctype Poller() {
  byte round, count;
  bool known;
  for (round : 1 .. ROUNDS) {
#ifdef BREAK_ARRIVALS_ONLY_BETWEEN_ROUNDS
    known = announced;
    count = counter;
#else
    count = counter;
    known = announced;
#endif
    applied = known && published;
    watermark = count
  }
}
