/* Writes lines to a descriptor from a thread of its own, so that no other thread waits for it.
 *
 * A line is written whole or dropped whole, even where another writer shares the file or pipe. */
#pragma once

#include "linkd/base/clock.h"
#include "linkd/base/slice.h"

/* With its newline. Linux never splits a write of this size to a pipe. */
#define LINE_MAX_BYTES 4096

struct line_writer;

struct line_stats {
    uint64_t written, dropped;
    int error; /* why a line was last dropped: an errno, or EAGAIN if the output was too slow */
};

/* Takes `fd`, which may be -1 for none yet. It holds up to `capacity` bytes besides those being
 * written, and lets a line wait up to `linger` for company. NULL if there is no thread for it. */
struct line_writer *line_writer_start(const char *name, int fd, size_t capacity, nanos linger);

/* Writes what is left and closes the descriptor, but waits only a moment for a blocked one. */
void line_writer_stop(struct line_writer *writer);

/* The rest is for any thread, and never blocks. Each of `lines` is whole, and within
 * LINE_MAX_BYTES. */
void line_writer_add(struct line_writer *writer, struct slice lines);

/* Takes `fd`, or -1, for the lines that are added from now on. */
void line_writer_switch(struct line_writer *writer, int fd);

struct line_stats line_writer_stats(struct line_writer *writer);
