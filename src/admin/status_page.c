#include "status_page.h"

EMBED_TEXT(status_page_text, "src/admin/status.html");

struct slice status_page(void)
{
    return slice_of(status_page_text);
}
