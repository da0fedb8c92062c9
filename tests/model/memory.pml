/* Weak memory, for all the models. Define RANKS and MEMORY_WORDS first, and run one Hardware for each rank. A rank here
   is whatever has a program order: a process, a team or a thread. Its proctype names it in a variable, `rank`.

   A rank's stores and its reads of data wait in a window, and take effect in any order, except that none
   passes an earlier access to its address and a release passes nothing. A read of a flag, a credit or a
   header takes effect at once, so later accesses follow it: an acquire. */

#define WINDOW 4
mtype = { plain, release, read };

typedef Access { mtype kind; byte address; byte value };
typedef Window { Access at[WINDOW]; byte length };
Window window[RANKS];
byte memory[MEMORY_WORDS];

#define OWN window[rank]
#define APART(i, j) (j >= i || OWN.at[j].address != OWN.at[i].address)
#define READY(i) (i < OWN.length && (i == 0 || OWN.at[i].kind != release) && APART(i, 0) && APART(i, 1) && APART(i, 2))

inline put(position, new_kind, new_address, new_value) {
  OWN.at[position].kind = new_kind;
  OWN.at[position].address = new_address;
  OWN.at[position].value = new_value
}

/* A read's value is the one that it must find. */
inline issue(what, where, content) {
  d_step { OWN.length < WINDOW -> put(OWN.length, what, where, content); OWN.length++ }
}

inline perform(index) {
  d_step {
    READY(index) ->
    if
    :: OWN.at[index].kind == read -> assert(memory[OWN.at[index].address] == OWN.at[index].value)
    :: else -> memory[OWN.at[index].address] = OWN.at[index].value
    fi;
    OWN.length--;
    k = index;
    do
    :: k < OWN.length -> put(k, OWN.at[k + 1].kind, OWN.at[k + 1].address, OWN.at[k + 1].value); k++
    :: else -> break
    od;
    put(k, 0, 0, 0);
    k = 0
  }
}

proctype Hardware(byte rank) {
  byte k;
end:
  do
  :: perform(0)
  :: perform(1)
  :: perform(2)
  :: perform(3)
  od
}
