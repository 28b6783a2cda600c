/* Waking a poller after the first: Pacer::AnnounceSleep() and Sleep() against a program's
 * Attachment::Wake() and another poller's Mailbox::Send().
 *
 * The sleep has no timeout here, so a lost wake-up leaves a write or a message waiting for ever. Each
 * BREAK_ macro is a mistake that the check must catch.
 */
#define EVENTS 2

/* Shared with programs. */
byte doorbell, sleep_number, published;
/* Shared with pollers. */
bool mailbox_asleep;
byte sent;
/* The kernel. */
bool in_futex;
/* The poller's own. */
byte applied, delivered;

inline WakeByDoorbell() {
#ifndef BREAK_WAKE_WITHOUT_RINGING
  doorbell++;
#endif
  in_futex = false
}

active proctype Program() {
  byte event, seen, woken_sleep;
  for (event : 1 .. EVENTS) {
    published = event;
    seen = sleep_number;
    if
    :: seen != 0 && seen != woken_sleep -> woken_sleep = seen; WakeByDoorbell()
    :: else
    fi;
    applied == event
  }
}

active proctype OtherPoller() {
  byte event;
  bool was_asleep;
  for (event : 1 .. EVENTS) {
#ifdef BREAK_LOOK_BEFORE_SENDING
    atomic { was_asleep = mailbox_asleep; mailbox_asleep = false }
    sent = event;
#else
    sent = event;
    atomic { was_asleep = mailbox_asleep; mailbox_asleep = false }
#endif
    if
    :: was_asleep -> WakeByDoorbell()
    :: else
    fi;
    delivered == event
  }
}

active proctype Poller() {
  byte sleeps, count;
  bool worked;
  do
  :: count = doorbell;
    mailbox_asleep = true;
    atomic { sleeps++; sleep_number = sleeps }
    atomic { worked = applied != published; applied = published }
#ifndef BREAK_NO_DELIVERY_BEFORE_SLEEPING
    atomic { worked = worked || delivered != sent; delivered = sent }
#endif
#ifdef BREAK_DOORBELL_READ_LAST
    count = doorbell;
#endif
    in_futex = !worked && doorbell == count;
end_asleep:
    !in_futex;
    sleep_number = 0;
    mailbox_asleep = false;
    delivered = sent
  od
}
