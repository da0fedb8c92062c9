/* The barrier over a league's teams (execute/league_barrier.hpp), with the values that travel beside its flags.

   In each round every team writes its part of a buffer and its value, and announces its arrival. Team 0 collects the
   arrivals, reads all parts and values, rewrites the parts, and publishes a result with the release. The others then
   read their part and the result. */

#define RANKS 3
#define ROUNDS 2
#define MEMORY_WORDS (3 * RANKS + 2)
#include "memory.pml"

#define ARRIVAL(team) (team)
#define VALUE(team) (RANKS + team)
#define PART(team) (2 * RANKS + team)
#define RELEASED (3 * RANKS)
#define RESULT (3 * RANKS + 1)

#ifdef RELAXED_ARRIVAL
#define ARRIVING plain
#else
#define ARRIVING release
#endif
#ifdef RELAXED_RELEASE
#define RELEASING plain
#else
#define RELEASING release
#endif

proctype First(byte rank) {
  byte round = 1, team;
  do
  :: round > ROUNDS -> break
  :: else ->
#ifdef RESULT_BEFORE_COLLECTING
    issue(plain, RESULT, round);
#endif
    for (team : 1 .. RANKS - 1) {
#ifdef SKIP_LAST_TEAM
      team == RANKS - 1 ||
#endif
      memory[ARRIVAL(team)] >= round;
      issue(read, VALUE(team), round);
      issue(read, PART(team), 2 * round);
      issue(plain, PART(team), 2 * round + 1)
    }
    issue(plain, RESULT, round);
    issue(RELEASING, RELEASED, round);
    round++
  od
}

proctype Other(byte rank) {
  byte round = 1;
  do
  :: round > ROUNDS -> break
  :: else ->
    issue(plain, PART(rank), 2 * round);
    issue(plain, VALUE(rank), round);
    issue(ARRIVING, ARRIVAL(rank), round);
#ifdef STALE_RELEASE
    memory[RELEASED] > 0;
#else
    memory[RELEASED] >= round;
#endif
    issue(read, RESULT, round);
    issue(read, PART(rank), 2 * round + 1);
    round++
  od
}

init {
  atomic { run Hardware(0); run Hardware(1); run Hardware(2); run First(0); run Other(1); run Other(2) }
}
