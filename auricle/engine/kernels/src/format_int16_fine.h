/* int16 in chunks a quarter as deep. A chunk's norm is what is bounded, so each value gains a bit,
 * and a large one takes levels from fewer others. */
#define CHUNK_DEPTH 64
#include "format_int16.h"
