/* The counts of engine/connection.hpp, for all the models. Define RINGS, WRAP and TAKEN(ring) first. */

/* By ring. The first two are its sender's, and the last its receiver's. */
byte sent[RINGS], acknowledged[RINGS], received[RINGS];

#define OUTSTANDING(ring, taken) ((sent[ring] % WRAP + WRAP - (taken)) % WRAP)
#define IS_NEWS(ring, taken) (OUTSTANDING(ring, taken) < sent[ring] - acknowledged[ring])

inline acknowledge(link, taken) {
  d_step {
    if
    :: IS_NEWS(link, taken) -> acknowledged[link] = sent[link] - OUTSTANDING(link, taken)
    :: else
    fi;
    assert(acknowledged[link] <= received[link])
  }
}

/* A poll that learns nothing is left out, so a wait that cannot end shows as an invalid end state. */
inline await_taken(ring, count) {
  atomic {
    do
    :: acknowledged[ring] >= count -> break
    :: acknowledged[ring] < count && IS_NEWS(ring, memory[TAKEN(ring)]) -> acknowledge(ring, memory[TAKEN(ring)])
    od
  }
}
