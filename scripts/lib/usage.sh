# Answers -h and --help with the comment at the top of the script that sources this.
# shellcheck shell=bash

if [[ ${1-} == -h || ${1-} == --help ]]; then
    sed -n '2,/^[^#]/s/^# \?//p' "scripts/${0##*/}"
    exit 0
fi
