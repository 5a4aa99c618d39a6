#include "status_page.h"

__asm__(".pushsection .rodata\n"
        "status_page_text:\n"
        ".incbin \"src/gateway/status.html\"\n"
        ".byte 0\n"
        ".global status_page_text\n"
        ".hidden status_page_text\n"
        ".popsection");

extern const char status_page_text[];

struct slice status_page(void)
{
    return slice_of(status_page_text);
}
