/* The family of kernels on dense rows: panels and dot products, for each dtype. */
#ifndef COITERATE_DENSE_ROWS_H
#define COITERATE_DENSE_ROWS_H

#include "kernels/row_dots.h"
#include "kernels/row_panels.h"

/* A dtype's number is its place in this order. */
#define CO_BY_NUMBER(KERNEL) \
    {co_float32_##KERNEL, co_float64_##KERNEL, co_complex64_##KERNEL, co_complex128_##KERNEL}
CO_KERNEL co_panel_kernel co_panel_for(int number, co_operation fold) {
    if (fold == CO_MINIMUM) return number ? co_float64_least : co_float32_least;
    if (fold == CO_MAXIMUM) return number ? co_float64_greatest : co_float32_greatest;
    return (co_panel_kernel[])CO_BY_NUMBER(panel)[number];
}
CO_KERNEL co_dot_kernel co_dot_for(int number) {
    return (co_dot_kernel[])CO_BY_NUMBER(dot)[number];
}

#define CO_DENSE_ROWS_KERNELS(X) \
    X(scattered) X(panel_for) X(dot_for)
CO_FAMILY(dense_rows, CO_DENSE_ROWS_KERNELS)

#endif
