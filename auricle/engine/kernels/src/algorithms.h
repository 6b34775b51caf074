/* Every kernel, written once over the operations of vector.h. */
#include "attention.h"
#include "product.h"
#include "rows.h"
#include "time_norm.h"
