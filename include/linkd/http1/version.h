#pragma once

/* llhttp's version, for `linkd -V`. */
const char *http1_library_version(void);
