/* All but the tiles of tile_amx.h is AVX-512. */
#include "isa_avx512vnni.h"
