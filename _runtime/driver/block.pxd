"""The contract between a stream and whatever reads it.

A stream is started on the current block of the loop above it, whose lanes are its *parents*, and
with `Bounds`. It then gives blocks until every parent is done.

- A *lane* is one child of one parent: a coordinate, and perhaps positions or values.
- A *segment* is the lanes of one block that share a parent. It may be empty.
- Successive blocks cover every parent once, in order, the empty ones too. Only the last segment
  of a block may be `open`, and it then goes on as the first segment of the next.
- Within a parent, coordinates strictly increase, or decrease if the bounds ask for that.
- A stream that has one lane for each parent may say so, with `Builder.offsets_of_one_each`.
- A block has at most `capacity` lanes and `capacity` segments. It may have no lanes.
- A block's arrays belong to the stream or to an operand. They are never written by a reader, and
  hold until the stream's next call.
"""

from libc.stdint cimport int32_t, int64_t, uint8_t

from coiterate._runtime.base.platform cimport idx


cdef struct Block:
    # Segment s holds the lanes from offsets[s] to offsets[s + 1], under parent first + s.
    idx first
    idx n_segments
    idx n_lanes
    const int32_t* offsets
    const void* coordinates
    bint open  # the last segment goes on in the next block

    # From the universal index: coordinates count up within each segment, and if `extent` is
    # not 0, from the end of one segment's extent to the next one's 0.
    bint counting
    int64_t extent
    bint unlisted  # it has written only the first coordinate; see `Loop.list_coordinates`

    # From an iterator: a position a lane, else one a segment, else one for the block, counting
    # up from there. A lookup puts its own on side 1.
    const int64_t* positions[2]
    const int64_t* starts
    int64_t start
    const int64_t* ends[2]  # of runs of equal coordinates

    # From `next_ranges` alone: `coordinates` is the level's own array, to be read from `starts`
    # on, and each segment's are to be shifted by `shift` plus, if it has any, its `shifts`.
    bint ranged
    int64_t shift
    const int64_t* shifts

    const char* values[2]
    idx sizes[2]


cdef struct Bounds:
    # Which lanes a stream is to give: under parents whose gate is set, with coordinates from
    # `low` up to `high`, or from each parent's own.
    const uint8_t* gate
    int64_t low
    int64_t high
    const int64_t* lows
    const int64_t* highs
    bint descending
