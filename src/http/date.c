#include "linkd/http/date.h"

#include <ctype.h>

/* strptime() alone would take `0:00:00`, or a year of two digits, for the preferred format. So the
 * text must first have the shape, in which `a` is a letter, `9` a digit and `_` a digit or space.
 */
static const struct format {
    const char *shape, *fields;
} formats[] = {
    {", 99 aaa 9999 99:99:99 GMT", ", %d %b %Y %H:%M:%S"},
    {", 99-aaa-99 99:99:99 GMT", ", %d-%b-%y %H:%M:%S"},
    {" aaa _9 99:99:99 9999", " %b %d %H:%M:%S %Y"},
};

static bool fits(unsigned char c, char wanted)
{
    if (wanted == '9' || wanted == '_')
        return isdigit(c) || (wanted == '_' && c == ' ');
    return wanted == 'a' ? isalpha(c) : toupper(c) == wanted;
}

static bool has_shape(struct slice text, const char *shape)
{
    if (text.len != strlen(shape))
        return false;
    for (size_t i = 0; i < text.len; i++)
        if (!fits((unsigned char)text.at[i], shape[i]))
            return false;
    return true;
}

bool http_date_parse(struct slice text, time_t *when)
{
    const size_t weekday = MIN(slice_find(text, ','), slice_find(text, ' '));
    text = slice_from(text, weekday);
    for (size_t i = 0; weekday >= 3 && i < COUNT_OF(formats); i++) {
        if (!has_shape(text, formats[i].shape))
            continue;
        char copy[32] = "";
        struct tm parts = {0};
        if (!strptime(memcpy(copy, text.at, text.len), formats[i].fields, &parts))
            return false;
        *when = timegm(&parts);
        return true;
    }
    return false;
}

/* It is nearly always the present, so each thread spells that once a second. */
struct slice http_date_format(time_t when, struct arena *arena)
{
    static _Thread_local time_t spelled = -1;
    static _Thread_local char text[sizeof "Thu, 01 Jan 1970 00:00:00 GMT"];
    if (when != spelled) {
        struct tm parts;
        strftime(text, sizeof text, "%a, %d %b %Y %H:%M:%S GMT", gmtime_r(&when, &parts));
        spelled = when;
    }
    return arena_copy(arena, (struct slice){text, sizeof text - 1});
}
