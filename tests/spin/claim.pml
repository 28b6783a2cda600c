/* Predicting a change of a name: Predictor::Predict() against ApplyPrediction() and a Seizure.
 *
 * Two threads each make the name if it is missing and remove it if not, twice, and either may stop
 * for ever at any step. A change that was certain must succeed, a lookup must see each change that
 * has returned, and the other thread must finish. Each BREAK_ macro is a mistake that the check must
 * catch.
 */
#define CHANGES 2
#define TOKEN(who, serial) (1 + (who) * CHANGES + (serial))
#define OWNER(token) (((token) - 1) / CHANGES)

/* Shared memory. A record is a token, whether it makes the name, and whether it is a prediction. */
bool exists;
byte claim;
bool seized;
chan ring = [4] of {byte, bool, bool};
bool answered[1 + 2 * CHANGES];

/* For the check alone. */
bool certain[1 + 2 * CHANGES];
bool failed[1 + 2 * CHANGES];

active [2] proctype Thread() {
  byte serial, token, seen, known;
  bool will_exist, makes, claimed, returned;
  for (serial : 0 .. CHANGES - 1) {
    token = TOKEN(_pid, serial);
    claimed = false;
    d_step { seen = claim; returned = certain[seen] }
    if
    :: seen != 0 && seen == known -> makes = !will_exist
    :: else ->
#ifndef BREAK_LOOKUP_IGNORES_CLAIM
      if :: seen != 0 -> len(ring) == 0 :: else fi;
#endif
      d_step {
        assert(!returned || answered[seen]);
        makes = !exists
      }
    fi;
#ifdef BREAK_FOREIGN_CLAIM_TAKEN
    d_step { claim = token; claimed = true; seen = 0 }
#else
    d_step {
      if
      :: claim == seen && !seized && (seen == 0 || seen == known) -> claim = token; claimed = true
      :: else
      fi
    }
#endif
#ifndef BREAK_VIEW_NOT_CHECKED_AGAIN
    if :: claimed && seen == 0 && exists == makes -> claimed = false :: else fi;
#endif
    if :: _pid == 0 -> goto stopped :: skip fi;
    ring ! token, makes, claimed;
    if :: _pid == 0 -> goto stopped :: skip fi;
    if
#ifdef BREAK_CLAIM_NOT_READ_AGAIN
    :: claimed ->
#else
    :: atomic { claimed && claim == token && !seized ->
#endif
      certain[token] = true;
      assert(!failed[token]);
      known = token;
      will_exist = makes
#ifndef BREAK_CLAIM_NOT_READ_AGAIN
      }
#endif
    :: else -> answered[token]
    fi
  }
stopped:
  skip
}

chan calls = [4] of {byte, bool};

inline Apply(token, makes) {
  d_step {
    failed[token] = exists == makes;
    assert(!(failed[token] && certain[token]));
    exists = makes;
    answered[token] = true
  }
}

/* A record leaves the ring once it is applied, or has become a call. */
inline TakeOne() {
  ring ? <token, makes, predicted>;
  if
#ifdef BREAK_LOST_CLAIM_APPLIED
  :: predicted ->
#else
  :: predicted && claim != 0 && OWNER(claim) == OWNER(token) ->
#endif
    Apply(token, makes);
    d_step { if :: claim == token && !seized -> claim = 0 :: else fi }
  :: else -> calls ! token, makes
  fi;
  ring ? _, _, _
}

active proctype Engine() {
  byte token, call;
  bool makes, call_makes, predicted, contested;
end_idle:
  do
  :: len(ring) != 0 -> TakeOne()
  :: calls ? call, call_makes ->
    d_step { contested = claim != 0; seized = true }
#ifndef BREAK_NO_ROUND_AFTER_SEIZING
    do
    :: contested && len(ring) != 0 -> TakeOne()
    :: else -> break
    od;
#endif
    Apply(call, call_makes);
    d_step { claim = 0; seized = false }
  od
}
