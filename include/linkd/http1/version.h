/* llhttp's version, for `linkd -V`. */
#pragma once

const char *http1_library_version(void);
