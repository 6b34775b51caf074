/* Every kernel, written once over the operations of vector.h and of format.h. */
#define QUOTED(text) #text
#define HEADER_OF(format) QUOTED(format_##format.h)
#define HEADER(format) HEADER_OF(format)
#include HEADER(FORMAT)

#include "activations.h"
#include "attention.h"
#include "product.h"
#include "rows.h"
#include "team.h"
#include "time_norm.h"
