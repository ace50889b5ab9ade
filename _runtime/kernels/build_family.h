/* Compiles one family for one kind of processor.
 *
 * `setup.py` writes a source file for each such pair. It defines CO_HEADER, CO_LIST (the family's
 * `co_list_` function), CO_EXPORT (the name that `table.h` calls) and CO_AVX2_BUILD. */
#include "kernels/family.h"

#if CO_X86 || !CO_AVX2_BUILD
#if CO_AVX2_BUILD
#include "kernels/avx2/target.h"
#endif

#include CO_HEADER

CO_HIDDEN const void *CO_EXPORT(void) { return CO_LIST(); }

#if CO_AVX2_BUILD && defined(__clang__)
#pragma clang attribute pop
#endif
#endif
