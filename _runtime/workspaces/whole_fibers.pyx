"""The base of the streams that must see all of a parent's lanes before they give any."""

from libc.stdint cimport int32_t, int64_t

from coiterate._runtime.base.indices cimport index_address, index_size
from coiterate._runtime.base.platform cimport idx
from coiterate._runtime.driver.protocol cimport Block, Bounds, Builder, Stream


cdef class WholeFibers(Stream):
    """For each parent it calls `prepare`, and then `give` until that clears `has_more`."""

    cdef int build(self, object spec, Builder builder) except -1:
        self.inner = builder.stream(spec.inner, self.parent)
        self.background = builder.column(spec.background)
        builder.bindings.size(&self.extent, spec.extent)
        self.block.sizes[0] = self.size = spec.inner.column.dtype.itemsize
        self.block.offsets = self.offsets = <int32_t*>self.allocate(sizeof(int32_t))
        self.block.coordinates = self.coordinates = self.allocate(index_size(self.wide))
        self.block.values[0] = self.values = <char*>self.allocate(
            max(self.size, <idx>sizeof(int64_t)))
        return 0

    cdef int prepare(self, idx parent) except -1 nogil:
        """Calls `read_fiber`, and works out what to give for that parent."""
        with gil:
            raise NotImplementedError

    cdef int take(self, const char* values, const void* coordinates, idx n) except -1 nogil:
        """Takes the next lanes of the fiber that is being read. There is at least one."""
        with gil:
            raise NotImplementedError

    cdef idx give(self, idx lane, idx room) except -1 nogil:
        """Writes at most `room` lanes to the block from `lane` on, and counts them."""
        with gil:
            raise NotImplementedError

    cdef int start(self, const Bounds* bounds) except -1 nogil:
        self.next_parent = self.n_segments_left = 0
        self.has_more = False
        return self.inner.start(bounds)

    cdef int next(self) except -1 nogil:
        cdef Block* block = &self.block
        cdef idx n = 0, parent = self.next_parent, n_parents = self.parent.block.n_lanes
        if parent == n_parents:
            return 0
        block.first, block.open = parent, False
        while parent < n_parents and n < self.capacity:
            self.offsets[parent - block.first] = n
            if not self.has_more:
                self.prepare(parent)
            n += self.give(n, self.capacity - n)
            block.open = self.has_more
            parent += not block.open
        block.n_segments = parent - block.first + block.open
        self.offsets[block.n_segments] = block.n_lanes = n
        self.next_parent = parent
        return 1

    cdef int read_fiber(self) except -1 nogil:
        """Passes all of the next parent's lanes to `take`."""
        cdef const Block* block = &self.inner.block
        cdef const int32_t* offsets
        cdef bint more = True
        while more:
            while self.n_segments_left == 0:
                if not self.inner.next():
                    return 0
                self.n_segments_left = block.n_segments
            offsets = block.offsets + block.n_segments - self.n_segments_left
            self.n_segments_left -= 1
            more = block.open and self.n_segments_left == 0
            if offsets[1] > offsets[0]:
                self.take(
                    block.values[0] + offsets[0] * self.size,
                    index_address(block.coordinates, self.wide, offsets[0]),
                    offsets[1] - offsets[0])
        return 0

    cdef const char* background_of(self, idx parent) except NULL nogil:
        """Gives the value at the coordinates that a parent's fiber lacks."""
        self.background.read()
        return self.background.data + parent * self.size
