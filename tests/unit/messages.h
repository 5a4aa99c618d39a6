/* Lets a test read what it has logged. */
#pragma once

#include <sys/mman.h>
#include <unistd.h>

static inline void messages_capture(void)
{
    const int file = memfd_create("messages", 0);
    dup2(file, STDERR_FILENO);
    close(file);
}

/* What standard error has had since the last call. */
static inline const char *messages_take(void)
{
    static char text[16384];
    const ssize_t len = pread(STDERR_FILENO, text, sizeof text - 1, 0);
    text[len > 0 ? len : 0] = '\0';
    messages_capture();
    return text;
}
