/* The main function of a unit test program.
 *
 *     START_TEST(an_empty_list_has_no_first) { ... } END_TEST
 *     UNIT_MAIN(an_empty_list_has_no_first, ...)
 *
 * Each test runs in a process of its own. CK_FORK=no keeps them in one, for a debugger, and
 * CK_RUN_CASE=name runs one alone. */
#pragma once

#include <check.h>
#include <stdbool.h>
#include <stdlib.h>

/* Only a hang should reach this, even under a sanitizer on a loaded machine. */
enum { UNIT_TIMEOUT_SECONDS = 120 };

static inline int unit_run(const char *name, const TTest *const *tests, size_t count)
{
    Suite *suite = suite_create(name);
    for (size_t i = 0; i < count; i++) {
        TCase *test_case = tcase_create(tests[i]->name);
        tcase_set_timeout(test_case, UNIT_TIMEOUT_SECONDS);
        tcase_add_test(test_case, tests[i]);
        suite_add_tcase(suite, test_case);
    }

    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    const bool passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
    srunner_free(runner);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}

#define UNIT_MAIN(...)                                                    \
    int main(void)                                                        \
    {                                                                     \
        const TTest *const tests[] = {__VA_ARGS__};                       \
        return unit_run(__FILE__, tests, sizeof tests / sizeof tests[0]); \
    }
