"""Chooses the kernels for this processor. COITERATE_PORTABLE=1 keeps to those that run anywhere."""

import os


cdef extern from "kernels/table.h":
    const char* choose_kernels "co_choose_kernels"(Table* table, bint portable)


BUILD = choose_kernels(&kernels, os.environ.get("COITERATE_PORTABLE") == "1").decode()
