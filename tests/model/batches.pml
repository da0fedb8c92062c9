/* How a relay gives a kernel more slots, through the ProxyQueue of engine/relay/queue.hpp, on weak memory. One word
   holds the address of each batch in turn. The kernel must find in it the batch that it asked for, and that batch's
   memory as the relay prepared it. check.sh lists the mutants. */

#define BATCHES 3
#define WANTED 0
#define SUPPLIED 1
#define ADDRESS 2
#define CONTENTS(n) (2 + (n))

#define RANKS 2
#define MEMORY_WORDS (3 + BATCHES)
#include "memory.pml"

#ifdef RELAXED_SUPPLY
#define SUPPLY_ORDER plain
#else
#define SUPPLY_ORDER release
#endif

#ifdef RELAXED_WANT
#define WANT_ORDER plain
#else
#define WANT_ORDER release
#endif

#ifdef SUPPLY_UNASKED
#define IS_WANTED(n) true
#else
#define IS_WANTED(n) (memory[WANTED] >= (n))
#endif

proctype Relay() {
  byte rank = 1;
  byte n;
  for (n : 1 .. BATCHES) {
    /* The first is there before the kernel starts. */
    n == 1 || IS_WANTED(n);
    issue(plain, CONTENTS(n), n);
    issue(plain, ADDRESS, n);
    issue(SUPPLY_ORDER, SUPPLIED, n)
  }
}

proctype Kernel() {
  byte rank = 0;
  byte n;
  for (n : 1 .. BATCHES) {
    if
    :: memory[SUPPLIED] >= n
    :: else -> issue(WANT_ORDER, WANTED, n); memory[SUPPLIED] >= n
    fi;
    issue(read, ADDRESS, n);
    issue(read, CONTENTS(n), n)
  }
}

init {
  atomic { run Kernel(); run Relay(); run Hardware(0); run Hardware(1) }
}
