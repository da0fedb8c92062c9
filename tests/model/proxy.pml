/* The relay of engine/relay/, on weak memory: a kernel's RelayLink, its ProxyQueue, ProxyProgress on the proxy thread,
   and a transport.

   By the scenario the kernel sends, receives, or does both in any order through its one queue. The transport stands
   for the peer as well: its nth send must read piece n, and its nth receive writes piece n. It moves the words of all
   operations in any order, at any time from their start until it reports them done.

   Every read must see the piece or the operation that was meant, nobody may wait for ever, and the relay must have
   nothing left to do when the kernel ends. Slots come from a free list, and are modelled as a ring each way: in
   both, one is used again only after its count was acquired. check.sh lists the mutants. */

#define DEPTH 2      /* ring_depth */
#define CAPACITY 2   /* ProxyQueue::capacity */
#define WRAP 4       /* stands for 2^32 */
#define PIECES 5     /* one way: enough to wrap, and to go on from there */
#define EXCHANGED 3  /* each way: enough to reuse a slot */
#define WORDS 2      /* of a slot: the envelope and the data */

#define OUT 0
#define IN 1
#define WORD(ring, n, word) (((ring) * DEPTH + (n) % DEPTH) * WORDS + (word))
#define TAKEN(ring) (2 * DEPTH * WORDS + (ring))
#define PUSHED TAKEN(2)
#define POPPED (PUSHED + 1)
#define ENTRY(n) (POPPED + 1 + (n) % CAPACITY)

#define RANKS 2
#define RINGS 2
#define MEMORY_WORDS (POPPED + 1 + CAPACITY)
#include "memory.pml"
#include "connection.pml"

/* The relay is the receiver of ring OUT and the sender of ring IN, so received[OUT] and sent[IN] are its counts. */

/* ---- Queue ---- */

/* Never 0, which is what memory starts as. */
#define OP(ring, n) (1 + (ring) * WRAP + (n) % WRAP)
byte pushed, popped;

#ifdef RELAXED_PUSH
#define PUSH_ORDER plain
#else
#define PUSH_ORDER release
#endif

#ifdef RELAXED_POP
#define POP_ORDER plain
#else
#define POP_ORDER release
#endif

#define HAS_ROOM ((pushed + WRAP - memory[POPPED]) % WRAP < CAPACITY)

inline push(ring, n) {
  issue(plain, ENTRY(pushed), OP(ring, n));
  pushed = (pushed + 1) % WRAP;
  issue(PUSH_ORDER, PUSHED, pushed)
}

/* ---- Transport ---- */

byte started[2];
/* By operation: a bit for each word that is still to move. */
byte unmoved[2 * (PIECES + 1)];
#define UNMOVED(ring, n) unmoved[(ring) * (PIECES + 1) + (n)]

inline move(direction, n, part) {
  d_step {
    n <= started[direction] && (UNMOVED(direction, n) & 1 << part) ->
    UNMOVED(direction, n) = UNMOVED(direction, n) ^ 1 << part;
    if
    :: direction == OUT -> assert(memory[WORD(direction, n, part)] == n)
    :: else -> memory[WORD(direction, n, part)] = n
    fi
  }
}

/* More than DEPTH operations of a ring are in flight only in a mutant, and one more is enough to show the harm. */
inline move_any(ring, count, word) {
  if
  :: move(ring, count + 1, word)
  :: move(ring, count + 2, word)
  :: move(ring, count + 3, word)
  fi
}

proctype Transport() {
end:
  do
  :: move_any(OUT, received[OUT], 0)
  :: move_any(OUT, received[OUT], 1)
  :: move_any(IN, sent[IN], 0)
  :: move_any(IN, sent[IN], 1)
  od
}

/* ---- Proxy ---- */

#ifdef RELAXED_COUNT
#define COUNT_ORDER plain
#else
#define COUNT_ORDER release
#endif

#if defined(COUNT_BEFORE_DONE)
#define MAY_END(ring, count) true
#elif defined(COUNT_OUT_OF_ORDER)
#define MAY_END(ring, count) (UNMOVED(ring, count + 1) == 0 || count + 2 <= started[ring] && UNMOVED(ring, count + 2) == 0)
#else
#define MAY_END(ring, count) (UNMOVED(ring, count + 1) == 0)
#endif

/* A transport may also copy inside `done`, as MPI does. That access is the proxy thread's, and waits in its window. */
#define MAY_COPY(ring, count) (UNMOVED(ring, count + 1) == 1)

inline advance(ring, copy, count) {
  atomic {
    count < started[ring] && (MAY_END(ring, count) || MAY_COPY(ring, count)) ->
    if
    :: MAY_COPY(ring, count) -> UNMOVED(ring, count + 1) = 0; issue(copy, WORD(ring, count + 1, 0), count + 1)
    :: else
    fi;
    count++;
    issue(COUNT_ORDER, TAKEN(ring), count % WRAP)
  }
}

proctype Proxy() {
  byte rank = 1;
  byte way;
end:
  do
  :: atomic {
       memory[PUSHED] != popped ->
       way = memory[ENTRY(popped)] > WRAP;
       assert(memory[ENTRY(popped)] == OP(way, started[way] + 1));
       /* The entry is read again in the window, to show that a read as late as that finds the same. */
       issue(read, ENTRY(popped), OP(way, started[way] + 1));
       popped = (popped + 1) % WRAP;
       issue(POP_ORDER, POPPED, popped);
       started[way]++;
       UNMOVED(way, started[way]) = (1 << WORDS) - 1;
       way = 0
     }
  :: advance(OUT, read, received[OUT])
  :: advance(IN, plain, sent[IN])
  od
}

/* ---- Kernel ---- */

byte requested;

#ifdef NO_SLOT_WAIT
#define CAN_SEND true
#else
#define CAN_SEND (sent[OUT] + 1 <= acknowledged[OUT] + DEPTH)
#endif

#ifdef NO_ROOM_FOR_SEND
#define SEND_HAS_ROOM true
#else
#define SEND_HAS_ROOM HAS_ROOM
#endif

#ifdef NO_ROOM_FOR_REQUEST
#define REQUEST_HAS_ROOM true
#else
#define REQUEST_HAS_ROOM HAS_ROOM
#endif

#if defined(REQUEST_PAST_RING)
#define IS_WANTED (requested < receives && requested < received[IN] + DEPTH + 1)
#elif defined(REQUEST_PAST_MESSAGE)
#define IS_WANTED (requested < receives + 1 && requested < received[IN] + DEPTH)
#else
#define IS_WANTED (requested < receives && requested < received[IN] + DEPTH)
#endif

/* One turn of the loop in RelayLink::request. The kernel may stop after any, which covers asking for too few. */
inline request() {
  atomic { IS_WANTED && REQUEST_HAS_ROOM -> requested++; push(IN, requested) }
}

/* An atomic sequence only groups issues, which nobody else can see. It yields at a wait or a full window. */
proctype Kernel(byte sends; byte receives) {
  byte rank = 0;
  do
  :: atomic { sent[OUT] < sends && !CAN_SEND && IS_NEWS(OUT, memory[TAKEN(OUT)]) -> acknowledge(OUT, memory[TAKEN(OUT)]) }
  :: atomic {
       /* acquire */
       sent[OUT] < sends && CAN_SEND && SEND_HAS_ROOM ->
       /* Finding room in the queue does not reserve it, so nothing else may push before the post. */
#ifdef REQUEST_BEFORE_POST
       if
       :: request()
       :: skip
       fi;
#endif
       issue(plain, WORD(OUT, sent[OUT] + 1, 1), sent[OUT] + 1);
       /* post */
       issue(plain, WORD(OUT, sent[OUT] + 1, 0), sent[OUT] + 1);
       sent[OUT]++;
       push(OUT, sent[OUT])
     }
  :: request()
  :: atomic {
       /* wait */
       received[IN] < receives && memory[TAKEN(IN)] != received[IN] % WRAP ->
       issue(read, WORD(IN, received[IN] + 1, 0), received[IN] + 1);
       issue(read, WORD(IN, received[IN] + 1, 1), received[IN] + 1);
       /* The release stores nothing: it is the push of the next request that follows these reads. */
       received[IN]++
     }
  :: sent[OUT] == sends && received[IN] == receives -> break
  od;
#ifndef NO_SETTLE
  await_taken(OUT, sends);
#endif
  assert(received[OUT] == sends && sent[IN] == requested)
}

init {
  atomic {
    if
    :: run Kernel(PIECES, 0)
    :: run Kernel(0, PIECES)
    :: run Kernel(EXCHANGED, EXCHANGED)
    fi;
    run Proxy();
    run Transport();
    run Hardware(0);
    run Hardware(1)
  }
}
