#include "catalogue.h"

#include <jansson.h>
#include <stdlib.h>

/* Built in, so that libraryd runs from any folder. */
EMBED_TEXT(built_in_books, "conf/books.json");

static char *book_text(json_t *fields, size_t id)
{
    json_t *book = json_pack("{sI}", "id", (json_int_t)id);
    json_object_update_missing(book, fields);
    char *text = json_dumps(book, 0);
    json_decref(book);
    ASSERT(text);
    return text;
}

static bool is_array_of_objects(const json_t *books)
{
    for (size_t i = 0; i < json_array_size(books); i++)
        if (!json_is_object(json_array_get(books, i)))
            return false;
    return json_array_size(books) > 0;
}

bool catalogue_load(struct catalogue *catalogue, const char *file, struct error *error)
{
    json_error_t fault;
    json_t *books = file ? json_load_file(file, 0, &fault) : json_loads(built_in_books, 0, &fault);
    const char *name = file ? file : "conf/books.json";
    if (!books && fault.line < 1)
        return error_set(error, "%s", fault.text);
    if (!books)
        return error_set(error, "%s:%d: %s", name, fault.line, fault.text);
    if (!is_array_of_objects(books)) {
        json_decref(books);
        return error_set(error, "%s: expected an array with an object for each book", name);
    }

    catalogue->count = json_array_size(books);
    catalogue->books = xcalloc(catalogue->count, sizeof *catalogue->books);
    for (size_t i = 0; i < catalogue->count; i++)
        catalogue->books[i] = book_text(json_array_get(books, i), i + 1);
    json_decref(books);
    return true;
}

void catalogue_free(struct catalogue *catalogue)
{
    for (size_t i = 0; i < catalogue->count; i++)
        free(catalogue->books[i]);
    free(catalogue->books);
}

const char *catalogue_find(const struct catalogue *catalogue, uint64_t id)
{
    return id >= 1 && id <= catalogue->count ? catalogue->books[id - 1] : NULL;
}
