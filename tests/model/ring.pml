/* The shared-memory protocols of engine/shared/shared_link.hpp and engine/connection.hpp, on weak memory.

   Rank 0 sends PIECES pieces. Each is staged or, by the scenario, one of:
     exchanges   staged and answered by rank 1, whose header carries an acknowledgement
     multicasts  put in one slot that ranks 1 and 2 read; the spillway holds its segments in the same way
     loans       read by rank 1 in rank 0's buffer, which the caller then overwrites
     trades      offered, and perhaps answered so; the receiver may keep the buffer and leave one of its own

   Every read must see the piece that was sent, and no rank may wait for ever. Defining NO_FLAG_RELEASE,
   NO_CREDIT_RELEASE, NO_MULTICAST_HOLD, NO_LOAN_SETTLE, EARLY_PIGGYBACK or LATE_TRADE
   breaks that; check.sh runs them all. */

#define DEPTH 2   /* ring_depth */
#define WRAP 4    /* stands for 2^32 */
#define PIECES 5  /* enough to wrap, and to go on from there */

/* Ring 0 leads from rank 0 to rank 1, ring 1 from rank 0 to rank 2, and ring 2 from rank 1 to rank 0. */
#define SLOT(ring, n) ((ring) * DEPTH + (n) % DEPTH)
#define SEQUENCE(ring, n) (4 * SLOT(ring, n))
#define PIGGYBACK(ring, n) (4 * SLOT(ring, n) + 1)
#define CARRIAGE(ring, n) (4 * SLOT(ring, n) + 2)
#define PAYLOAD(ring, n) (4 * SLOT(ring, n) + 3)
#define TAKEN(ring) (12 * DEPTH + (ring))
#define MULTICAST_SLOT(n) (12 * DEPTH + 3 + (n) % DEPTH)
#define BUFFER (13 * DEPTH + 3)
#define SLOT_BUFFER(slot) (BUFFER + 1 + (slot))

#define RANKS 3
#define RINGS 3
#define MEMORY_WORDS SLOT_BUFFER(3 * DEPTH)
#include "memory.pml"
#include "connection.pml"

mtype = { staged, answered, multicast, lent, offered, offered_answered };

#ifdef NO_FLAG_RELEASE
#define FLAG_ORDER plain
#else
#define FLAG_ORDER release
#endif

#ifdef NO_CREDIT_RELEASE
#define CREDIT_ORDER plain
#else
#define CREDIT_ORDER release
#endif

/* ---- Connection ---- */

/* What each slot's piece must read as. Only the assertion uses it. */
byte truth[3 * DEPTH];

/* By slot, and its sender's own. */
byte buffer_of[3 * DEPTH];
bool is_offered[3 * DEPTH];

inline collect(slot) {
  d_step {
    if
    :: is_offered[slot] -> buffer_of[slot] = memory[4 * (slot) + 3]; is_offered[slot] = false
    :: else
    fi
  }
}

/* Connection::can_send. */
inline await_room(way) {
  await_taken(way, sent[way] + 1 - DEPTH);
  collect(SLOT(way, sent[way] + 1))
}

#define HAS_ARRIVED(ring) (memory[SEQUENCE(ring, received[ring] + 1)] == (received[ring] + 1) % WRAP)

inline publish(ring, payload, carriage, piggyback, meaning) {
  issue(plain, PAYLOAD(ring, sent[ring] + 1), payload);
  issue(plain, PIGGYBACK(ring, sent[ring] + 1), (piggyback) % WRAP);
  issue(plain, CARRIAGE(ring, sent[ring] + 1), carriage);
  issue(FLAG_ORDER, SEQUENCE(ring, sent[ring] + 1), (sent[ring] + 1) % WRAP);
  sent[ring]++;
  truth[SLOT(ring, sent[ring])] = meaning
}

/* What SharedLink::wait finds, the read of that piece, and SharedLink::release with its acknowledgement. */
inline take(ring, opposite) {
  if
  :: memory[CARRIAGE(ring, received[ring] + 1)] == multicast || memory[CARRIAGE(ring, received[ring] + 1)] == lent ->
     issue(read, memory[PAYLOAD(ring, received[ring] + 1)], truth[SLOT(ring, received[ring] + 1)])
  :: else -> issue(read, PAYLOAD(ring, received[ring] + 1), truth[SLOT(ring, received[ring] + 1)])
  fi;
  if
  :: ring != 1 -> acknowledge(opposite, memory[PIGGYBACK(ring, received[ring] + 1)])
  :: else
  fi;
  received[ring]++;
  issue(CREDIT_ORDER, TAKEN(ring), received[ring] % WRAP)
}

/* ---- Trades ---- */

inline offer(link, value, manner, credits) {
  issue(plain, buffer_of[SLOT(link, sent[link] + 1)], value);
  is_offered[SLOT(link, sent[link] + 1)] = true;
  publish(link, buffer_of[SLOT(link, sent[link] + 1)], manner, credits, value)
}

/* Connection::release for a piece that was offered. */
inline take_offer(ring, opposite) {
  kept = memory[PAYLOAD(ring, received[ring] + 1)];
  issue(read, kept, truth[SLOT(ring, received[ring] + 1)]);
  /* A refill, which comes before it is known whether the buffer is kept. */
  issue(plain, kept, 0);
  acknowledge(opposite, memory[PIGGYBACK(ring, received[ring] + 1)]);
#ifdef LATE_TRADE
  issue(CREDIT_ORDER, TAKEN(ring), (received[ring] + 1) % WRAP);
#endif
  if
  :: sent[opposite] + 1 <= acknowledged[opposite] + DEPTH ->
     collect(SLOT(opposite, sent[opposite] + 1));
     issue(plain, PAYLOAD(ring, received[ring] + 1), buffer_of[SLOT(opposite, sent[opposite] + 1)]);
     buffer_of[SLOT(opposite, sent[opposite] + 1)] = kept
  :: else
  fi;
  kept = 0;
  received[ring]++;
  issue(CREDIT_ORDER, TAKEN(ring), received[ring] % WRAP)
}

/* ---- Ranks ----

   An atomic sequence only groups issues, which nobody else can see. It yields at a wait or a full window. */

proctype Sender(mtype scenario) {
  byte rank = 0;
  byte piece, claimed, kept;
  byte hold[2 * DEPTH];  /* by reader and multicast slot: the piece that refers to it */
  do
  :: piece == PIECES -> break
  :: atomic { piece < PIECES -> piece++; await_room(0); publish(0, piece, staged, received[2], piece) }
  :: atomic { piece < PIECES && scenario == answered -> piece++; await_room(0); publish(0, piece, answered, received[2], piece) };
     atomic { HAS_ARRIVED(2) -> take(2, 0) }
  :: atomic { piece < PIECES && scenario == offered -> piece++; await_room(0); offer(0, piece, offered, received[2]) }
  :: atomic { piece < PIECES && scenario == offered -> piece++; await_room(0); offer(0, piece, offered_answered, received[2]) };
     if
     :: atomic { piece < PIECES -> piece++; await_room(0); offer(0, piece, offered, received[2]) }
     :: skip
     fi;
     atomic { HAS_ARRIVED(2) -> take_offer(2, 0) }
  :: atomic {
       piece < PIECES && scenario == multicast -> piece++;
       await_room(0);
       claimed++;
#ifndef NO_MULTICAST_HOLD
       await_taken(0, hold[claimed % DEPTH]);
       await_taken(1, hold[DEPTH + claimed % DEPTH]);
#endif
       issue(plain, MULTICAST_SLOT(claimed), piece);
       publish(0, MULTICAST_SLOT(claimed), multicast, received[2], piece);
       hold[claimed % DEPTH] = sent[0];
       await_room(1);
       publish(1, MULTICAST_SLOT(claimed), multicast, 0, piece);
       hold[DEPTH + claimed % DEPTH] = sent[1]
     }
  :: atomic {
       piece < PIECES && scenario == lent -> piece++;
       issue(plain, BUFFER, piece);
       await_room(0);
       publish(0, BUFFER, lent, received[2], piece);
#ifndef NO_LOAN_SETTLE
       await_taken(0, sent[0]);
#endif
       issue(plain, BUFFER, 0)
     }
  od;
  await_taken(0, sent[0]);
  await_taken(1, sent[1])
}

#ifdef EARLY_PIGGYBACK
#define ANSWER_TAKEN (received[0] + 1)
#else
#define ANSWER_TAKEN received[0]
#endif

/* An exchange sends before it receives, as a step does. */
proctype Reader(byte rank) {
  byte kept;
end:
  do
  :: atomic {
       HAS_ARRIVED(rank - 1) ->
       if
       :: memory[CARRIAGE(rank - 1, received[rank - 1] + 1)] == answered ->
          await_room(2);
          publish(2, sent[2] + 1, staged, ANSWER_TAKEN, sent[2])
       :: memory[CARRIAGE(rank - 1, received[rank - 1] + 1)] == offered_answered ->
          await_room(2);
          offer(2, PIECES + received[0] + 1, offered, ANSWER_TAKEN)
       :: else
       fi;
       if
       :: memory[CARRIAGE(rank - 1, received[rank - 1] + 1)] == offered || memory[CARRIAGE(rank - 1, received[rank - 1] + 1)] == offered_answered ->
          take_offer(0, 2)
       :: else -> take(rank - 1, 2)
       fi
     }
  od
}

init {
  byte slot;
  atomic {
    for (slot : 0 .. 3 * DEPTH - 1) { buffer_of[slot] = SLOT_BUFFER(slot) };
    if
    :: run Sender(offered)
    :: run Sender(answered)
    :: run Sender(multicast)
    :: run Sender(lent)
    fi;
    run Reader(1);
    run Reader(2);
    run Hardware(0);
    run Hardware(1);
    run Hardware(2)
  }
}
