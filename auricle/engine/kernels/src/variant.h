/* Includes the instruction set and number format that instruction_sets.py chose for this library.
 *
 * Every kernel is written once, with the operations of vector.h and format.h. A kernel that does a
 * matmul defines TILE as MATMUL, ATTENTION or CONVOLUTION before it includes this header.
 */
#ifndef AURICLE_VARIANT_H
#define AURICLE_VARIANT_H

#define PASTED(a, b) a##b
#define JOINED(a, b) PASTED(a, b)
#define QUOTED(text) #text
#define HEADER(name) QUOTED(name)

#ifndef TILE
#define TILE MATMUL
#endif
#define TILE_ROWS JOINED(TILE, _ROWS)
#define TILE_VECTORS JOINED(TILE, _VECTORS)
#define TILE_STEPS JOINED(TILE, _STEPS)
#define TILE_IS_MATRIX JOINED(TILE, _IS_MATRIX)
#define TILE_CROSSED JOINED(TILE, _CROSSED)
#define TILE_RIGHT_RANGE JOINED(TILE, _RIGHT_RANGE)
#define TILE_IS_CROSSED (TILE_CROSSED > 0)

#include HEADER(JOINED(isa_, ISA).h)
#include HEADER(JOINED(format_, FORMAT).h)

#endif
