/* The link between GPUs, engine/device/packet_link.hpp, on weak memory.

   One team sends PIECES pieces to another. Each is one of:
     short   up to WORDS packets, so longer pieces leave stale packets behind; the receiver polls each for its flag,
             and may unpack them into the slot's spare buffer
     long    plain bytes in the slot's buffer, with a fence on each side of the envelope

   A team has one window. Its barriers give its threads' accesses one program order, which a fence or a release by any
   of them covers, but make nothing visible to the other team.

   Every read must see the piece that was sent, and no team may wait for ever. check.sh lists the mutants. */

#define DEPTH 2        /* ring_depth */
#define WRAP 4         /* stands for 2^32, in counts */
#define FLAGS 8        /* stands for 2^31 */
#define WIPE_PERIOD 4  /* stands for 2^30 */
#define PIECES 10      /* enough for each slot to see a flag come round, from a piece and from a wipe */
#define WORDS 2        /* the packets of an envelope, and of the longest short piece */
#define LONG (WORDS + 1)

#define SLOT(n) ((n) % DEPTH * (2 * WORDS + 1))
#define ENVELOPE(n, word) (SLOT(n) + (word))
#define DATA(n, word) (SLOT(n) + WORDS + (word))
#define BUFFER(n) (SLOT(n) + 2 * WORDS)
#define TAKEN(ring) (DEPTH * (2 * WORDS + 1))

#define RANKS 2
#define RINGS 1
#define MEMORY_WORDS (TAKEN(0) + 1)
#include "memory.pml"
#include "connection.pml"

/* A packet is one word of the model's memory, so its halves arrive together. The data of a piece is its number. */
#define FLAG(n) ((n) % FLAGS + 1)
#define PACKET(n, data) (16 * FLAG(n) + (data))
#define HAS_FLAG(address, n) (memory[address] / 16 == FLAG(n))

/* By piece, while it is in flight: its packets, or LONG. Both teams know it from the arguments of the call. */
byte length_of[PIECES + 1];
#define LENGTH length_of[piece]

/* ---- Sender ---- */

#if defined(NO_WIPE)
#define WIPES false
#elif defined(NO_WIPE_WHEN_LONG)
#define WIPES ((piece + DEPTH) % WIPE_PERIOD < DEPTH && length != LONG)
#elif defined(RARE_WIPE)
#define WIPES ((piece + DEPTH + WIPE_PERIOD) % FLAGS < DEPTH)
#else
#define WIPES ((piece + DEPTH) % WIPE_PERIOD < DEPTH)
#endif

#ifdef WIPE_WITH_NEW_FLAG
#define WIPED PACKET(piece, 0)
#else
#define WIPED PACKET(piece - DEPTH, 0)
#endif

/* No fence follows a wipe. The link relies on time instead: the wipe has taken effect when a flag that it replaces is
   next posted, which is at least WIPE_PERIOD - DEPTH pieces later. LATE_WIPE drops that assumption. */
#define IS_OLD_WIPE(i) (OWN.at[i].value == PACKET(piece + FLAGS - WIPE_PERIOD, 0))
#define WIPE_IS_OVERDUE (IS_OLD_WIPE(0) || IS_OLD_WIPE(1) || IS_OLD_WIPE(2) || IS_OLD_WIPE(3))

/* An atomic sequence only groups issues, which nobody else can see. It yields at a wait or a full window. */
proctype Sender() {
  byte rank = 0;
  byte piece, length, word;
  do
  :: piece == PIECES -> break
  :: atomic {
       piece < PIECES -> piece++;

       /* acquire */
#ifndef NO_COUNT_WAIT
       await_taken(0, piece - DEPTH);
       memory[BUFFER(piece)] = 0;  /* Nobody may read the old bytes now, and forgetting them merges states. */
#endif
       select (length : 1 .. LONG);
       LENGTH = length;
       if
       :: WIPES -> for (word : 0 .. WORDS - 1) { issue(plain, DATA(piece, word), WIPED) }
       :: else
       fi;

       if
       :: length == LONG -> issue(plain, BUFFER(piece), piece)
       :: else -> for (word : 0 .. length - 1) { issue(plain, DATA(piece, word), PACKET(piece, piece)) }
       fi;

       /* post */
#ifndef NO_STORE_FENCE
       length != LONG || OWN.length == 0;
#endif
#ifndef LATE_WIPE
       !WIPE_IS_OVERDUE;
#endif
       length = 0;
       sent[0]++;
       for (word : 0 .. WORDS - 1) { issue(plain, ENVELOPE(piece, word), PACKET(piece, piece)) };
       word = 0
     }
  od;
  await_taken(0, PIECES)
}

/* ---- Receiver ---- */

/* The count is stored only once the polls have succeeded, so even a relaxed one cannot pass them. */
inline poll(address) {
  d_step { HAS_FLAG(address, piece) -> assert(memory[address] == PACKET(piece, piece)) }
}

inline read_unchecked(address) { assert(memory[address] == PACKET(piece, piece)) }

#ifdef RELAXED_AFTER_LONG
#define LONG_ORDER plain
#else
#define LONG_ORDER release
#endif

#ifdef RELAXED_AFTER_SPARE
#define SPARE_ORDER plain
#else
#define SPARE_ORDER release
#endif

/* Packets are polled in one order, which loses nothing: a packet that has its flag must keep it until the release. */
proctype Receiver() {
  byte rank = 1;
  byte piece, word;
  bool is_stale;  /* The polls are relaxed, so a plain read that follows them may have been served before them. */
  mtype order;
  do
  :: piece == PIECES -> break
  :: atomic {
       piece < PIECES -> piece++;
       is_stale = memory[BUFFER(piece)] != piece;

       /* wait */
       poll(ENVELOPE(piece, 0));
#ifdef ONE_ENVELOPE_FLAG
       read_unchecked(ENVELOPE(piece, 1));
#else
       poll(ENVELOPE(piece, 1));
#endif
#ifndef NO_LOAD_FENCE
       is_stale = is_stale && LENGTH != LONG;
#endif

       if
       :: LENGTH == LONG -> assert(!is_stale); issue(read, BUFFER(piece), piece); order = LONG_ORDER
       :: else ->
          is_stale = false;
          for (word : 0 .. LENGTH - 1) {
#ifdef NO_DATA_FLAGS
            read_unchecked(DATA(piece, word))
#else
            poll(DATA(piece, word))
#endif
          };
          word = 0;
          if
          :: order = plain  /* Traffic::blocking */
          :: issue(plain, BUFFER(piece), 0); order = SPARE_ORDER
          fi
       fi;

       /* release */
       LENGTH = 0;
       received[0]++;
       issue(order, TAKEN(0), piece % WRAP);
       order = 0
     }
  od
}

init {
  atomic {
    run Sender();
    run Receiver();
    run Hardware(0);
    run Hardware(1)
  }
}
