#include "linkd/http/parameters.h"

#include "linkd/http/escapes.h"

bool parameter_next(struct slice *rest, const char *separators, struct parameter *parameter)
{
    if (rest->len == 0)
        return false;
    size_t len = 0;
    while (len < rest->len && !strchr(separators, rest->at[len]))
        len++;
    const struct slice pair = slice_upto(*rest, len);
    const size_t equals = slice_find(pair, '=');
    *parameter = (struct parameter){slice_trim(slice_upto(pair, equals)),
                                    slice_trim(slice_from(pair, equals + 1))};
    *rest = slice_from(*rest, len + 1);
    return true;
}

static char take_decoded(struct slice *sent)
{
    const struct url_char c = url_char_take(sent);
    return (char)(c.value == '+' && !c.is_escaped ? ' ' : c.value);
}

bool parameter_is(struct slice sent, struct slice text)
{
    for (size_t i = 0; i < text.len; i++)
        if (sent.len == 0 || take_decoded(&sent) != text.at[i])
            return false;
    return sent.len == 0;
}

/* PHP turns these marks into underscores. */
static char folded(char c)
{
    return (char)(c == '.' || c == ' ' || c == '[' ? '_' : ascii_lower(c));
}

bool parameter_resembles(struct slice sent, struct slice name)
{
    for (size_t i = 0; i < name.len; i++)
        if (sent.len == 0 || folded(take_decoded(&sent)) != folded(name.at[i]))
            return false;
    return sent.len == 0 || take_decoded(&sent) == '[';
}
