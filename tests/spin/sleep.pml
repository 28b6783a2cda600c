/* Sleeping and waking, in both directions: AnnounceSleep() against Submitter::MustWakeEngine(),
 * and Consumer::WakeIfAsleep() against Submitter::PrepareSleep().
 *
 * No sleep here has a timeout, so a lost wake-up is a deadlock. The engine's plain stores wait in a
 * buffer, as on x86; a thread's are all locked instructions. Each BREAK_ macro is a mistake that
 * the check must catch.
 */
#define THREADS 2
#define CALLS(thread) (2 - (thread))

/* Shared memory: the engine's sleep number, then each thread's reply serial and futex word. */
#define SLEEP 0
#define DONE(thread) (1 + (thread))
#define ASLEEP(thread) (1 + THREADS + (thread))
byte memory[1 + 2 * THREADS];
byte tail[THREADS];

/* The kernel. */
bool bell_rung;
bool in_futex[THREADS];

chan store_buffer = [3] of { byte, byte };
#define Store(address, value) store_buffer ! address, value
#define Fence() empty(store_buffer)

active [THREADS] proctype Thread() {
  byte serial, sleep, woken_sleep;
  for (serial : 1 .. CALLS(_pid)) {
#ifdef BREAK_LOOK_BEFORE_PUBLISHING
    sleep = memory[SLEEP];
    tail[_pid] = serial;
#else
    tail[_pid] = serial;
    sleep = memory[SLEEP];
#endif
    atomic {
      if
      :: sleep != 0 && sleep != woken_sleep -> woken_sleep = sleep; bell_rung = true
      :: else
      fi;
      sleep = 0
    }
    do
    :: memory[DONE(_pid)] == serial -> break
    :: else ->
      memory[ASLEEP(_pid)] = 1;
      if
#ifndef BREAK_NO_CHECK_BEFORE_FUTEX
      :: memory[DONE(_pid)] == serial
#endif
      :: else ->
        in_futex[_pid] = (memory[ASLEEP(_pid)] == 1);
        !in_futex[_pid]
      fi
    od
  }
}

active proctype Processor() {
  byte address, value;
end_idle:
  do
  :: d_step { store_buffer ? address, value -> memory[address] = value; address = 0; value = 0 }
  od
}

active proctype Engine() {
  byte answered[THREADS];
  byte thread, sleep;
  bool worked;
  do
  :: worked = false;
    for (thread : 0 .. THREADS - 1) {
      if
      :: tail[thread] != answered[thread] ->
        atomic { worked = true; answered[thread]++; Store(DONE(thread), answered[thread]) }
#ifndef BREAK_NO_FENCE_AFTER_ANSWER
        Fence();
#endif
        if
        :: memory[ASLEEP(thread)] != 0 ->
#ifndef BREAK_FUTEX_WORD_NOT_CLEARED
          Store(ASLEEP(thread), 0);
#endif
          Fence(); /* Any system call. */
          in_futex[thread] = false
        :: else
        fi
      :: else
      fi
    }
    if
    :: worked
    :: else ->
#ifdef BREAK_SAME_SLEEP_NUMBER
      sleep = 1;
#else
      sleep++;
#endif
      Store(SLEEP, sleep);
#ifndef BREAK_NO_FENCE_AFTER_ANNOUNCING
      Fence();
#endif
      if
#ifndef BREAK_NO_SCAN_BEFORE_SLEEPING
      :: tail[0] != answered[0] || tail[1] != answered[1]
#endif
      :: else ->
end_asleep:
        bell_rung;
        bell_rung = false
      fi;
      Store(SLEEP, 0)
    fi
  od
}
